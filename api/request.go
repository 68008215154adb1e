package api

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/model"
)

const (
	maxBodyBytes = 1 << 20
	maxWait      = 10 * time.Minute
)

// parameters holds the query parameters and headers that routes share.
type parameters struct {
	tenant  string
	stale   bool
	wait    time.Duration
	options registry.Options
	// mustExist is true with If-Match: *.
	mustExist bool
}

func (p *parameters) parse(route *route, r *http.Request) error {
	if r.URL.RawQuery != "" {
		if err := p.parseQuery(route, r.URL.RawQuery); err != nil {
			return err
		}
	}
	if !route.isRead() {
		return p.parsePrecondition(route, r.Header)
	}
	return nil
}

// parseQuery rejects unknown, repeated and invalid parameters, so that a mistyped
// dry_run, purge or tenant is not treated as absent.
func (p *parameters) parseQuery(route *route, raw string) error {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return model.Errorf(model.CodeMalformed, "the query is malformed: %v", err)
	}
	flags := map[string]*bool{"stale": &p.stale, "dry_run": &p.options.DryRun}
	for name, values := range query {
		param := route.params[name]
		switch {
		case param == nil:
			return model.Invalid(name, "unknown query parameter%s", document.Suggest(name, slices.Sorted(maps.Keys(route.params))))
		case len(values) > 1 && (param.Explode == nil || !*param.Explode):
			return model.Invalid(name, "the parameter may be given only once")
		case param.Schema.Type == huma.TypeBoolean:
			enabled, err := strconv.ParseBool(values[0])
			if err != nil {
				return model.Invalid(name, "%q is neither true nor false", values[0])
			}
			if flag := flags[name]; flag != nil {
				*flag = enabled
			}
		}
	}
	if p.tenant = query.Get("tenant"); p.tenant == "" && query.Has("tenant") && !route.isRead() {
		return model.Invalid("tenant", "the value is empty; name a tenant, or omit the parameter to use the token's tenant")
	}
	if query.Has("wait") {
		var wait model.Duration
		if err := wait.UnmarshalText([]byte(query.Get("wait"))); err != nil {
			return model.Invalid("wait", "%v", err)
		}
		if p.wait = time.Duration(wait); p.wait > maxWait {
			return model.Invalid("wait", "%s exceeds the maximum of %s", p.wait, maxWait)
		}
	}
	return nil
}

// getInstanceRef returns the instance that the path and the tenant parameter identify.
func (c *requestContext) getInstanceRef() model.Ref {
	return model.Ref{Tenant: c.tenant, Location: c.getPathValue("location"), Family: c.getPathValue("family"), Name: c.getPathValue("name")}
}

func (c *requestContext) getPathValue(name string) string { return c.r.PathValue(name) }

var errBodyTooLarge = model.Errorf(model.CodeTooLarge, "the request body is too large: at most %d bytes are allowed", maxBodyBytes)

// readBody sets requestBody. It runs on routes that take no body too, so that
// the listener's read timeout ends a stalled request before a wait or a stream starts.
func (c *requestContext) readBody() (err error) {
	length := c.r.ContentLength
	switch {
	case length == 0:
		return nil
	case length > maxBodyBytes:
		return errBodyTooLarge
	case length < 0:
		length = maxBodyBytes
	}
	if err := c.reserveBody(length); err != nil {
		return err
	}
	c.requestBody, err = io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, maxBodyBytes))
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return errBodyTooLarge
	}
	if err != nil {
		return model.Errorf(model.CodeMalformed, "read the request body: %v", err)
	}
	return nil
}

// takeBody returns the request's JSON or YAML body, and clears c.requestBody.
func (c *requestContext) takeBody() ([]byte, error) {
	header := c.r.Header.Get("Content-Type")
	media, _, _ := mime.ParseMediaType(header)
	// The form media type is curl's default for a body.
	isJSON, isUntyped := strings.HasSuffix(media, "json"), header == "" || media == "application/x-www-form-urlencoded"
	if !isJSON && !isUntyped && !strings.HasSuffix(media, "yaml") {
		return nil, model.Errorf(model.CodeMalformed, "Content-Type must be %s or %s", jsonType, yamlType)
	}
	data := c.requestBody
	c.requestBody = nil
	if len(data) > 0 && (isJSON || isUntyped && jsonPrefixPattern.Match(data)) {
		if err := checkJSON(data); err != nil {
			return nil, err
		}
	}
	// The token may have been revoked while the body was being read.
	return data, c.revalidateToken()
}

var jsonPrefixPattern = regexp.MustCompile(`^\s*\{\s*"`)

// checkJSON rejects syntax that is valid only in YAML. An unset variable in a script produces
// {"memory_mb": }, which YAML parses as null and which would reset the option to its default.
func checkJSON(data []byte) error {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if json.Valid(data) {
		return nil
	}
	// The error has only the position: the library's message quotes the input, which may be part of a secret.
	before := data
	if e, ok := errors.AsType[*jsontext.SyntacticError](new(jsontext.Value(data)).Compact()); ok {
		before = data[:e.ByteOffset]
	}
	line, column := 1+bytes.Count(before, []byte("\n")), 1+utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])
	return model.Errorf(model.CodeMalformed, "the body is not valid JSON at line %d, column %d; send YAML as %s", line, column, yamlType)
}

// decodeBody decodes the request body. A POST may have none; for other methods an empty body is an error.
func (c *requestContext) decodeBody(into any) error {
	data, err := c.takeBody()
	if err != nil || len(data) == 0 && c.route.method == http.MethodPost {
		return err
	}
	return document.DecodeRequest(data, into)
}

// matchPathField sets an empty field of the body to the URL's value, and returns an error if the two differ.
func matchPathField[T ~string](name string, field *T, expected T) error {
	if *field != "" && expected != "" && *field != expected {
		return model.Invalid(name, "the body has %q, but the URL has %q", *field, expected)
	}
	if expected != "" {
		*field = expected
	}
	return nil
}
