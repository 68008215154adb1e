package app

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"text/template"

	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/model"
)

//go:embed templates
var templates embed.FS

// Installation describes the highly available set-up that Init writes configs for.
type Installation struct {
	// Consul is the address of each controller's Consul agent.
	Consul string
	Hosts  []InitHost
}

// InitHost is a location that a `regent host` will serve.
type InitHost struct {
	Name string
	// Address is host:port, as the controllers reach it.
	Address string
}

// Local reports whether the host is on the controllers' own machine, and so needs no TLS.
func (h InitHost) Local() bool { return config.IsLoopback(h.Hostname()) }

// Hostname is Address without the port.
func (h InitHost) Hostname() string { return (&url.URL{Host: h.Address}).Hostname() }

// Port is the port of Address.
func (h InitHost) Port() string { return (&url.URL{Host: h.Address}).Port() }

// File is a file that Init writes.
type File struct {
	Name, Purpose string
	content       []byte
	mode          fs.FileMode
}

// Init writes the configs and new keys of an installation into dir. It writes
// nothing if any of the files exists, since an overwritten key cannot be recovered.
func Init(dir string, in Installation) ([]File, error) {
	files, err := in.renderFiles()
	if err != nil {
		return nil, err
	}
	for _, f := range files {
		if _, err := os.Lstat(filepath.Join(dir, f.Name)); err == nil {
			return nil, fmt.Errorf("%s already exists; choose another directory", filepath.Join(dir, f.Name))
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	for _, f := range files {
		if err := os.WriteFile(filepath.Join(dir, f.Name), f.content, f.mode); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func (in Installation) renderFiles() ([]File, error) {
	t := template.Must(template.New("").Funcs(template.FuncMap{"quote": strconv.Quote}).ParseFS(templates, "templates/*"))
	var errs []error
	renderConfig := func(name, purpose, templateName string, data any) File {
		var text bytes.Buffer
		errs = append(errs, t.ExecuteTemplate(&text, templateName, data))
		return File{name, purpose, text.Bytes(), 0o644}
	}
	newKeyFile := func(name, purpose string) File { return File{name, purpose, []byte(generateKey()), 0o600} }

	files := []File{
		renderConfig("regent.yaml", "the config of every controller", "regent.yaml.tmpl", in),
		newKeyFile("admin.token", "the admin token, for every controller"),
		newKeyFile("secrets.key", "the key to all stored secrets, for every controller; back it up"),
	}
	for _, h := range in.Hosts {
		errs = append(errs, model.CheckName("--host", h.Name), config.ValidateAddress("--host", h.Address))
		files = append(files,
			renderConfig("host-"+h.Name+".yaml", "the config of the host "+h.Name, "host.yaml.tmpl", h),
			newKeyFile("host-"+h.Name+".token", "the token of that host, for it and every controller"))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	var written config.Controller
	if err := document.Decode("", files[0].content, &written); err != nil {
		return nil, err
	}
	return files, config.ValidateLocations(written.Locations, true)
}
