package main

import (
	"cmp"
	"fmt"
	"html"
	"io"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/internal/httpserver"
)

const helloPage = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>%[1]s</title>
<body style="font-family: system-ui; text-align: center; margin: 30vh 1rem 0">
<h1>%[1]s</h1>
<p>Regent keeps this page running.</p>
</body>
</html>
`

const maxHelloConnections = 256

// newHelloCommand returns the workload of the hello family, which needs no other program.
func newHelloCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "hello",
		Short:  "Serve MESSAGE as a web page on BIND and PORT",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			listener, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(os.Getenv("BIND"), "127.0.0.1"), os.Getenv("PORT")))
			if err != nil {
				return err
			}
			logger := log.New(cmd.OutOrStdout(), "", log.LstdFlags)
			logger.Printf("listening on http://%s", listener.Addr())
			return httpserver.Serve(cmd.Context(), listener, httpserver.Config{
				Handler: newHelloHandler(os.Getenv("MESSAGE"), logger), MaxConnections: maxHelloConnections,
			})
		},
	}
}

func newHelloHandler(message string, logger *log.Logger) http.Handler {
	page := fmt.Sprintf(helloPage, html.EscapeString(cmp.Or(message, "Hello from Regent")))
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		logger.Printf("%s / from %s", r.Method, r.RemoteAddr)
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = io.WriteString(w, page) // It fails only if the client has disconnected.
	})
	return mux
}
