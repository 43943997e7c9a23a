package cli

import (
	"cmp"
	"net/http"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/tokenservice"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// apiFlags stand in for a config with one API.
type apiFlags struct {
	baseURL, dialect, keyEnv string
	rpm, tpm                 int64
}

// provider is a dialect's usual address and key. With no keyHeader, the key is a bearer token.
type provider struct{ baseURL, keyEnv, keyHeader string }

var providers = map[string]provider{
	"openai":       {"https://api.openai.com", "OPENAI_API_KEY", ""},
	"azure-openai": {"", "AZURE_OPENAI_API_KEY", "Api-Key"},
	"anthropic":    {"https://api.anthropic.com", "ANTHROPIC_API_KEY", "X-Api-Key"},
	"gemini":       {"https://generativelanguage.googleapis.com", "GEMINI_API_KEY", "X-Goog-Api-Key"},
	"groq":         {"https://api.groq.com/openai", "GROQ_API_KEY", ""},
	"github":       {"https://api.github.com", "GITHUB_TOKEN", ""},
}

func (f *apiFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.baseURL, "base-url", "", "without a config: the API's base `URL`")
	flags.StringVar(&f.dialect, "dialect", "", "without a config: how to read its replies, by the `NAME` of a provider")
	flags.StringVar(&f.keyEnv, "key-env", "", "without a config: the environment `VARIABLE` that holds the API key")
	flags.Int64Var(&f.rpm, "rpm", 0, "without a config: requests a minute")
	flags.Int64Var(&f.tpm, "tpm", 0, "without a config: tokens a minute")
}

// given names one of the flags that was given, if any was.
func (f *apiFlags) given(cmd *cobra.Command) string {
	for _, name := range []string{"base-url", "dialect", "key-env", "rpm", "tpm"} {
		if cmd.Flags().Changed(name) {
			return name
		}
	}
	return ""
}

// config reads the config if one is named, and else makes one of the flags.
func (f *apiFlags) config(cmd *cobra.Command, s *settings, name string, purpose config.Purpose) (*config.Config, error) {
	switch given := f.given(cmd); {
	case s.configPath() != "" && given != "":
		return nil, usagef("--%s stands in for a config, and %s is named as well; use one or the other", given, s.configPath())
	case s.configPath() != "" || name == "" && given == "":
		return s.load(purpose)
	case name == "":
		return nil, usagef("--%s needs --api NAME", given)
	}
	api, err := f.api(cmd, name, purpose)
	if err != nil {
		return nil, err
	}
	return config.Of(api), nil
}

func (f *apiFlags) api(cmd *cobra.Command, name string, purpose config.Purpose) (api *httptask.API, err error) {
	api = config.NewAPI(name)
	usual, known := providers[name]
	dialect := f.dialect
	if known {
		dialect = cmp.Or(dialect, name)
	}
	api.Dialect, err = config.Dialect(cmp.Or(dialect, "generic"))
	if err != nil {
		return nil, usagef("--dialect: %w", err)
	}
	switch changed := cmd.Flags().Changed; {
	case changed("rpm") && f.rpm < 1, changed("tpm") && f.tpm < 1:
		return nil, usagef("--rpm and --tpm must be above zero")
	case f.tpm > 0 && api.Dialect.Estimate == nil:
		return nil, usagef("--tpm needs a --dialect that counts tokens, such as openai")
	}
	if f.rpm > 0 {
		api.Policy.Limits = append(api.Policy.Limits, throttle.Limit{Name: "requests", Rate: throttle.PerMinute(f.rpm)})
	}
	if f.tpm > 0 {
		api.Policy.Limits = append(api.Policy.Limits, throttle.Limit{Name: "tokens", Rate: throttle.PerMinute(f.tpm), Unit: upstream.Tokens})
	}
	api.DialectName = dialect
	if err := api.Policy.Validate(); err != nil || purpose == config.ToManage {
		return api, err
	}

	if f.baseURL == "" && usual.baseURL == "" {
		return nil, usagef("nothing says where the API %q is: give --base-url, or --config FILE", name)
	}
	e := httptask.Endpoint{Headers: http.Header{}}
	e.BaseURL, err = tokenservice.ParseURL(cmp.Or(f.baseURL, usual.baseURL))
	if err != nil {
		return nil, usagef("--base-url %w", err)
	}
	api.Dialect.BasePath = e.BaseURL.Path
	if dialect == "anthropic" {
		e.Headers.Set("Anthropic-Version", "2023-06-01")
	}
	// A provider's usual key goes only to its usual address, unless it is asked for.
	if f.baseURL == "" || f.keyEnv != "" {
		err = setKey(e.Headers, cmp.Or(f.keyEnv, usual.keyEnv), providers[dialect].keyHeader)
	} else if os.Getenv(usual.keyEnv) != "" {
		notef("No key is sent to --base-url. To send it the usual one, add --key-env %s.", usual.keyEnv)
	}
	api.Endpoints.Set("", e)
	return api, err
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,35}$|^[A-Z_][A-Z0-9_]*$`)

func setKey(headers http.Header, variable, header string) error {
	key := strings.TrimSpace(os.Getenv(variable))
	switch {
	case key == "" && !variableName.MatchString(variable):
		return usagef("--key-env takes the name of an environment variable, not the key itself")
	case key == "":
		return usagef("the environment variable %s, which should hold the API key, is not set", variable)
	case !httpguts.ValidHeaderFieldValue(key):
		return usagef("the environment variable %s holds a character that a header cannot", variable)
	case header == "":
		header, key = "Authorization", "Bearer "+key
	}
	headers.Set(header, key)
	return nil
}
