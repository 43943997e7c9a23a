package input

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// format is how an input's rows are stored.
type format int

const (
	// unsure is for text that does not say whether it is JSON Lines or a sheet.
	unsure format = iota
	asDelimited
	asJSONLines
	asJSONArray
	// asJSONStream is objects over several lines each, as jq prints them.
	asJSONStream
	asWorkbook
	asFolder
)

func (f format) isJSON() bool { return f == asJSONLines || f == asJSONArray || f == asJSONStream }

// unit is what the rows of a format are counted in.
func (f format) unit() string {
	switch f {
	case asJSONArray, asJSONStream:
		return "record"
	case asWorkbook:
		return "row"
	case asFolder:
		return "file"
	default:
		return "line"
	}
}

// foreign is a format that is not read, with a command that writes FILE as one that is.
type foreign struct {
	name, magic string
	extensions  []string
	command     string
}

const (
	zipMagic    = "PK\x03\x04"
	libreOffice = `soffice --headless --convert-to xlsx --outdir converted FILE >&2 && cat converted/*.xlsx`
	pandas      = `python3 -c 'import sys, pandas; pandas.READ(sys.argv[1]).to_json(sys.stdout, orient="records", lines=True, date_format="iso", double_precision=15)' FILE`
)

var foreigns = []foreign{
	{"Parquet", "PAR1", []string{".parquet"}, strings.Replace(pandas, "READ", "read_parquet", 1)},
	{"Arrow or Feather", "ARROW1", []string{".feather"}, strings.Replace(pandas, "READ", "read_feather", 1)},
	{"ORC", "", []string{".orc"}, strings.Replace(pandas, "READ", "read_orc", 1)},
	{"Avro", "Obj\x01", []string{".avro"}, "fastavro FILE"},
	{"an SQLite database", "SQLite format 3\x00", nil, `sqlite3 -json FILE 'SELECT * FROM your_table'`},
	{"compressed with gzip", "\x1f\x8b", []string{".gz"}, "gzip -dc FILE"},
	{"compressed with zstd", "\x28\xb5\x2f\xfd", []string{".zst"}, "zstd -dc FILE"},
	{"compressed with xz", "\xfd7zXZ\x00", []string{".xz"}, "xz -dc FILE"},
	{"compressed with bzip2", "", []string{".bz2"}, "bzip2 -dc FILE"},
	{"a workbook in Excel's old format, or one with a password, which must first be removed", "\xd0\xcf\x11\xe0", nil, libreOffice},
	{"an OpenDocument, Numbers or binary Excel workbook", "", []string{".ods", ".numbers", ".xlsb"}, libreOffice},
	{"YAML", "", []string{".yaml", ".yml"}, "yq -o json FILE"},
}

var zipArchive = foreign{name: "a zip archive", command: "unzip -p FILE"}

var plainWord = regexp.MustCompile(`^[\w./][\w./-]*$`)

func (f foreign) refusal(path string) error {
	quoted := "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	switch {
	case path == "-":
		quoted = "FILE"
	case plainWord.MatchString(path):
		quoted = path
	}
	return fmt.Errorf("this is %s, which Sluice does not read. Pipe it in, with - as the file:\n  %s | worker batch - …", f.name, strings.Replace(f.command, "FILE", quoted, 1))
}

var (
	opensArray  = regexp.MustCompile(`^\s*\[\s*[{\]]`)
	opensStream = regexp.MustCompile(`^\s*\{[ \t]*[\r\n]`)
	opensObject = regexp.MustCompile(`^\s*\{\s*"`)
)

// sniffed is how much of a file's start tells its format.
const sniffed = 4096

// findFormat goes by a file's first bytes, and by its name where those do not tell.
func (in *Input) findFormat(path string) (format, error) {
	start, _ := io.ReadAll(io.NewSectionReader(in.file, 0, sniffed)) // reading the rows meets any error
	extension := strings.ToLower(filepath.Ext(path))
	for _, f := range foreigns {
		isBinary := f.magic != "" && bytes.HasPrefix(start, []byte(f.magic)) && bytes.IndexByte(start, 0) >= 0
		if isBinary || slices.Contains(f.extensions, extension) {
			return unsure, f.refusal(path)
		}
	}
	if bytes.HasPrefix(start, []byte(zipMagic)) {
		return asWorkbook, nil
	}
	opening, _ := io.ReadAll(text(bytes.NewReader(start), in.encoding))
	isJSON := slices.Contains([]string{".json", ".jsonl", ".ndjson"}, extension)
	switch {
	case extension == ".csv" || extension == ".tsv":
		return asDelimited, nil
	case opensArray.Match(opening), extension == ".json" && bytes.HasPrefix(bytes.TrimSpace(opening), []byte("[")):
		return asJSONArray, nil
	case opensStream.Match(opening):
		return asJSONStream, nil
	case isJSON || opensObject.Match(opening):
		return asJSONLines, nil
	}
	return unsure, nil
}
