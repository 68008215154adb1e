package console_test

import (
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/regent-cp/regent/api/console"
)

func sendGet(handler http.HandlerFunc, etag string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("If-None-Match", etag)
	handler(w, r)
	return w
}

func TestEveryFileHasSecurityHeadersAndIsReferenced(t *testing.T) {
	reference := regexp.MustCompile(`(?:from '|src="|href=")([^'"]+)`)
	files := console.NewHandlers()
	isReferenced := map[string]bool{"/": true}
	for url, handler := range files {
		w := sendGet(handler, "")
		policy := w.Header().Get("Content-Security-Policy")
		if !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") || w.Header().Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("%s has the headers %v", url, w.Header())
		}
		if revalidated := sendGet(handler, w.Header().Get("ETag")); revalidated.Code != http.StatusNotModified {
			t.Errorf("%s is sent again to a browser that has it: %d", url, revalidated.Code)
		}
		for _, match := range reference.FindAllStringSubmatch(w.Body.String(), -1) {
			target := path.Join(path.Dir(url), match[1])
			if isReferenced[target] = true; files[target] == nil {
				t.Errorf("%s refers to %s, which is not one of the console's files", url, match[1])
			}
		}
	}
	for url := range files {
		if !isReferenced[url] {
			t.Errorf("nothing refers to %s", url)
		}
	}
}
