// Package console serves the web console: static files that call the REST API with
// the user's token, and so have no privileges of their own.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"
)

//go:embed web
var web embed.FS

// contentSecurityPolicy allows only the console's own files, and disables the DOM
// functions that parse strings as HTML.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// NewHandlers returns the handler of each of the console's URL paths.
func NewHandlers() map[string]http.HandlerFunc {
	handlers := map[string]http.HandlerFunc{}
	// Embedded files cannot fail to be listed or read.
	_ = fs.WalkDir(web, "web", func(name string, entry fs.DirEntry, _ error) error {
		if entry.IsDir() {
			return nil
		}
		url := "/console" + strings.TrimPrefix(name, "web")
		if name == "web/index.html" {
			url = "/"
		}
		data, _ := web.ReadFile(name)
		handlers[url] = newFileHandler(path.Base(name), data)
		return nil
	})
	return handlers
}

func newFileHandler(name string, data []byte) http.HandlerFunc {
	etag := fmt.Sprintf(`"%.8x"`, sha256.Sum256(data))
	return func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentSecurityPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		// Browsers revalidate on each request, so that they load an upgrade immediately.
		h.Set("Cache-Control", "no-cache")
		h.Set("ETag", etag)
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(data))
	}
}
