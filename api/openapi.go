package api

import (
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humachi"
	"github.com/go-chi/chi/v5"

	"github.com/regent-cp/regent/model"
)

// roleExtension is the OpenAPI extension that has an operation's minimum role.
const roleExtension = "x-role"

func newHuma(router chi.Router, version string) huma.API {
	schemas := huma.NewMapRegistry("#/components/schemas/", huma.DefaultSchemaNamer)
	schemas.RegisterTypeAlias(reflect.TypeFor[model.Value](), reflect.TypeFor[json.RawMessage]())
	schemas.RegisterTypeAlias(reflect.TypeFor[model.SecretInput](), reflect.TypeFor[string]())
	return humachi.New(router, huma.Config{
		OpenAPI: &huma.OpenAPI{
			Info: &huma.Info{Title: "Regent", Version: version, Description: "A control plane for managed services."},
			Components: &huma.Components{
				Schemas:         schemas,
				SecuritySchemes: map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}},
			},
			Security: []map[string][]string{{"token": {}}},
		},
		Formats:      huma.DefaultFormats,
		Transformers: []huma.Transformer{transformParameterError},
	})
}

// buildOperation describes the route to huma, with the parameters that the middleware parses.
func (r *route) buildOperation() huma.Operation {
	segments := strings.Split(r.path, "/")
	op := huma.Operation{
		OperationID: r.id,
		Method:      r.method,
		Path:        r.path,
		Summary:     r.summary,
		Tags:        []string{segments[2]},
		Extensions:  map[string]any{roleExtension: r.role},
	}
	addParameter := func(applies bool, in, name, kind, description string) {
		if applies {
			op.Parameters = append(op.Parameters, &huma.Param{
				In: in, Name: name, Required: in == "path", Description: description, Schema: &huma.Schema{Type: kind},
			})
		}
	}
	for _, segment := range segments {
		addParameter(strings.HasPrefix(segment, "{"), "path", strings.Trim(segment, "{}"), huma.TypeString, "")
	}
	addParameter(true, "query", "tenant", huma.TypeString, "The tenant whose instances, volumes or usage are meant. Only an admin can name another than the token's.")
	addParameter(r.isRead(), "query", "stale", huma.TypeBoolean, "Respond from this controller's cached state, which may be out of date.")
	addParameter(!r.isRead(), "query", "dry_run", huma.TypeBoolean, "Run every check and change nothing.")
	addParameter(r.hasFlag(supportsWait), "query", "wait", huma.TypeString, "Respond once the instance has settled, or after this long, such as 30s.")
	addParameter(r.hasFlag(supportsIfMatch), "header", "If-Match", huma.TypeString, "The revision that the document must have, or * if it only has to exist.")
	addParameter(r.replacesDocument(), "header", "If-None-Match", huma.TypeString, "* refuses a document that exists.")
	return op
}

// documentBodies adds the route's bodies to its registered operation.
func (r *route) documentBodies(doc *huma.OpenAPI) {
	item := doc.Paths[r.path]
	op := map[string]*huma.Operation{
		http.MethodGet: item.Get, http.MethodPut: item.Put, http.MethodPatch: item.Patch,
		http.MethodPost: item.Post, http.MethodDelete: item.Delete,
	}[r.method]
	r.params = map[string]*huma.Param{}
	for _, p := range op.Parameters {
		if p.In == "query" {
			r.params[p.Name] = p
		}
	}

	schemas := doc.Components.Schemas
	if media := r.requestBody.buildMediaTypes(schemas); media != nil {
		if r.requestBody.goType != nil {
			media[yamlType] = media[r.requestBody.mediaType]
		}
		op.RequestBody = &huma.RequestBody{Content: media}
	}
	problemBody := bodySpec{mediaType: problemType, goType: reflect.TypeFor[model.Problem]()}
	op.Responses = map[string]*huma.Response{"default": {Description: "An error", Content: problemBody.buildMediaTypes(schemas)}}
	for _, status := range []int{r.getSuccessStatus(model.ActionUpdate), r.getSuccessStatus(model.ActionCreate)} {
		op.Responses[strconv.Itoa(status)] = &huma.Response{Description: http.StatusText(status), Content: r.responseBody.buildMediaTypes(schemas)}
	}
}

func (c bodySpec) buildMediaTypes(schemas huma.Registry) map[string]*huma.MediaType {
	if c.mediaType == "" {
		return nil
	}
	if c.goType == nil {
		return map[string]*huma.MediaType{c.mediaType: {Schema: &huma.Schema{Type: huma.TypeString}}}
	}
	schema := schemas.Schema(c.goType, true, "")
	if c.hasPreview {
		result := *schemas.SchemaFromRef(schema.Ref)
		result.Properties = maps.Clone(result.Properties)
		result.Properties["preview"] = schemas.Schema(reflect.TypeFor[model.Preview](), true, "")
		schemas.Map()[c.goType.Name()+"Result"] = &result
		schema = &huma.Schema{Ref: schema.Ref + "Result"}
	}
	return map[string]*huma.MediaType{c.mediaType: {Schema: schema}}
}

func (s *Server) newOpenAPIHandler() http.HandlerFunc {
	// Huma registers its own errors, which are never sent.
	delete(s.huma.OpenAPI().Components.Schemas.Map(), "ErrorModel")
	delete(s.huma.OpenAPI().Components.Schemas.Map(), "ErrorDetail")
	encode := sync.OnceValues(s.huma.OpenAPI().MarshalJSON)
	return func(w http.ResponseWriter, _ *http.Request) {
		data, err := encode()
		if err != nil {
			writeProblem(w, s.reportInternalError(w, "get-openapi", err))
			return
		}
		writeBody(w, http.StatusOK, jsonType, data)
	}
}
