package gateway

import (
	"fmt"
	"net"
	"strings"

	"github.com/sluice/sluice/internal/httptask"
)

// SetupLine is a line to paste, with which an API's usual client goes through the gateway at an address.
func SetupLine(a *httptask.API, address *net.TCPAddr, token string) string {
	if address.IP.IsUnspecified() {
		address = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: address.Port}
	}
	base := fmt.Sprintf("http://%s/proxy/%s", address, a.Policy.Name)
	switch a.DialectName {
	case "openai", "groq":
		// OpenAI's SDKs leave the version to the base URL.
		if !strings.Contains(a.Dialect.BasePath, "/v1") {
			base += "/v1"
		}
		return fmt.Sprintf("export OPENAI_BASE_URL=%s OPENAI_API_KEY=%s", base, token)
	case "azure-openai":
		return fmt.Sprintf("export AZURE_OPENAI_ENDPOINT=%s AZURE_OPENAI_API_KEY=%s", base, token)
	case "anthropic":
		return fmt.Sprintf("export ANTHROPIC_BASE_URL=%s ANTHROPIC_API_KEY=%s", base, token)
	case "gemini":
		return fmt.Sprintf("export GOOGLE_GEMINI_BASE_URL=%s GEMINI_API_KEY=%s", base, token)
	}
	return fmt.Sprintf("curl -H 'Authorization: Bearer %s' %s/PATH", token, base)
}
