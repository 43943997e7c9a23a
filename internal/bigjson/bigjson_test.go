package bigjson_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"math/rand"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sluice/sluice/internal/bigjson"
)

func TestAnyTextExpandsToItselfAndStaysJSON(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for round := range 60 {
		var values []string
		for range 5 {
			text := make([]byte, []int{0, 10, 32<<10 - 3, 32 << 10, 100_000}[random.Intn(5)]+random.Intn(6))
			alphabet := []string{`\"a`, `\`, `abc`}[random.Intn(3)]
			for i := range text {
				text[i] = alphabet[random.Intn(len(alphabet))]
			}
			values = append(values, string(text))
		}
		text, _ := json.Marshal(values)
		if round%10 == 0 {
			text = text[:len(text)/2]
		}
		d, err := bigjson.Read(iotest.HalfReader(bytes.NewReader(text)), 200<<10, 1<<30)
		if err != nil {
			t.Fatal(err)
		}
		whole, err := d.Expand(d.Short, 1<<30)
		if err != nil || !bytes.Equal(whole, text) || json.Valid(d.Short) != json.Valid(text) {
			t.Fatalf("round %d: %d bytes came back as %d, with %v", round, len(text), len(whole), err)
		}
		d.Close()
	}
}

func TestTextPastItsBoundsIsRefused(t *testing.T) {
	for _, text := range []string{strings.Repeat("1,", 100_000), `"` + strings.Repeat("a", 2<<20) + `"`} {
		if _, err := bigjson.Read(strings.NewReader(text), 100_000, 1<<20); !errors.Is(err, bigjson.ErrTooLarge) {
			t.Errorf("%.10q… gave %v", text, err)
		}
	}
}

func TestBase64AsEncodersWriteIt(t *testing.T) {
	want := make([]byte, 70_000)
	rand.New(rand.NewSource(1)).Read(want)
	plain := base64.StdEncoding.EncodeToString(want)
	for name, text := range map[string]string{
		"plain": plain, "for URLs": base64.RawURLEncoding.EncodeToString(want), "in lines": plain[:76] + `\r\n` + plain[76:] + `\n`,
		"escaped": strings.NewReplacer("/", `\/`, "=", `\u003d`, "+", `\u002B`).Replace(plain), "a data URL": `data:image\/png;base64,` + plain,
	} {
		decoded, kind := bigjson.Base64(strings.NewReader(text))
		if got, err := io.ReadAll(decoded); err != nil || !bytes.Equal(got, want) || (kind == "image/png") != (name == "a data URL") {
			t.Errorf("%s: got %d bytes of type %q, and %v", name, len(got), kind, err)
		}
	}
	for _, text := range []string{"some plain words", "abcde", "ab==cd==", `ab\tc`} {
		decoded, _ := bigjson.Base64(strings.NewReader(text))
		if _, err := io.ReadAll(decoded); !errors.Is(err, bigjson.ErrNotBase64) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
