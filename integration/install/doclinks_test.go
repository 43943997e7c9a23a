package install

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/rig"
)

var (
	codeBlock   = regexp.MustCompile("(?ms)^```.*?^```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	link        = regexp.MustCompile(`\]\(([^)]*)\)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func proseOf(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	rig.Must(t, err)
	return codeBlock.ReplaceAllString(string(text), "")
}

// hasAnchor reports whether a page has a heading to which GitHub gives this anchor.
func hasAnchor(t *testing.T, path, anchor string) bool {
	for _, match := range heading.FindAllStringSubmatch(proseOf(t, path), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		if strings.ReplaceAll(words, " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestEveryLinkOfTheManualLeadsSomewhere(t *testing.T) {
	var pages []string
	rig.Must(t, filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".md") {
			pages = append(pages, path)
		}
		return err
	}))
	inReadme := map[string]bool{}
	for _, page := range pages {
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(proseOf(t, page), ""), -1) {
			if strings.HasPrefix(match[1], "https://") {
				continue
			}
			file, anchor, _ := strings.Cut(match[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", page, match[1], err)
			} else if anchor != "" && !hasAnchor(t, target, anchor) {
				t.Errorf("%s links to %s, which has no such heading", page, match[1])
			}
			inReadme[target] = inReadme[target] || page == filepath.Join("../..", "README.md")
		}
	}
	manual, _ := filepath.Glob("../../docs/*.md")
	if len(manual) == 0 {
		t.Fatal("the manual has no pages")
	}
	for _, page := range manual {
		if !inReadme[page] {
			t.Errorf("the README does not link to %s", page)
		}
	}
}
