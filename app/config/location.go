package config

import (
	"fmt"
	"net/url"
	"reflect"

	"github.com/regent-cp/regent/internal/driver/host"
	"github.com/regent-cp/regent/internal/driver/kubernetes"
	"github.com/regent-cp/regent/internal/driver/nomad"
	"github.com/regent-cp/regent/model"
)

// Location is the config of one location. Exactly one engine is set.
type Location struct {
	Name    string   `json:"name,omitzero"`
	Aliases []string `json:"aliases,omitzero"`
	// TrustTenants lets editors write to a location that does not isolate tenants.
	TrustTenants bool `json:"trust_tenants,omitzero"`

	Host       *HostLocation      `json:"host,omitzero"`
	Nomad      *nomad.Config      `json:"nomad,omitzero"`
	Kubernetes *kubernetes.Config `json:"kubernetes,omitzero"`
}

// HostLocation reaches a `regent host` at Address, or without one runs workloads in-process.
type HostLocation struct {
	RemoteHost
	host.Config
}

// RemoteHost configures the connection to a `regent host`.
type RemoteHost struct {
	Address        string    `json:"address,omitzero"`
	TokenFile      string    `json:"token_file,omitzero"`
	TLS            ClientTLS `json:"tls,omitzero"`
	AllowPlainHTTP bool      `json:"allow_plain_http,omitzero"`
}

// ListEngines returns the engines that are set. A valid location has one.
func (l Location) ListEngines() (engines []model.Engine) {
	if l.Host != nil {
		engines = append(engines, model.EngineHost)
	}
	if l.Nomad != nil {
		engines = append(engines, model.EngineNomad)
	}
	if l.Kubernetes != nil {
		engines = append(engines, model.EngineKubernetes)
	}
	return engines
}

func (l Location) listPathFields() (paths []*string) {
	if h := l.Host; h != nil {
		paths = append(listWorkloadPathFields(&h.Config), &h.TokenFile, &h.TLS.CAFile)
	}
	if n := l.Nomad; n != nil {
		paths = append(paths, &n.TokenFile, &n.TLS.CAFile, &n.TLS.CertFile, &n.TLS.KeyFile)
	}
	if k := l.Kubernetes; k != nil {
		paths = append(paths, &k.Kubeconfig)
	}
	return paths
}

func listWorkloadPathFields(c *host.Config) []*string {
	paths := []*string{&c.SharedRoot}
	for i := range c.Path {
		paths = append(paths, &c.Path[i])
	}
	return paths
}

// ValidateLocations checks each location, and that names and host addresses are unique.
func ValidateLocations(locations []Location, onConsul bool) error {
	owners, hosts := map[string]string{}, map[string]string{}
	for i, l := range locations {
		section := fmt.Sprint("locations.", i)
		for j, name := range append([]string{l.Name}, l.Aliases...) {
			field := section + ".name"
			if j > 0 {
				field = fmt.Sprint(section, ".aliases.", j-1)
			}
			if err := model.CheckName(field, name); err != nil {
				return err
			}
			if owner, taken := owners[name]; taken {
				return model.Invalid(field, "%q already names the location %s", name, owner)
			}
			owners[name] = l.Name
		}
		if err := l.validateEngine(onConsul); err != nil {
			return prefixField(section, err)
		}
		if l.Host == nil || l.Host.Address == "" {
			continue
		}
		if other, taken := hosts[l.Host.Address]; taken {
			return model.Invalid(section+".host.address", "the location %s has the same host; to give it a second name, use aliases", other)
		}
		hosts[l.Host.Address] = l.Name
	}
	return nil
}

func (l Location) validateEngine(onConsul bool) error {
	switch {
	case len(l.ListEngines()) != 1:
		return model.Invalid("", "give exactly one of host, nomad and kubernetes; with no settings, write it as `host: {}`")
	case l.Nomad != nil:
		return prefixField("nomad", l.Nomad.Validate())
	case l.Kubernetes != nil:
		return prefixField("kubernetes", l.Kubernetes.Validate())
	}
	return prefixField("host", l.Host.validate(onConsul))
}

func (h *HostLocation) validate(onConsul bool) error {
	switch {
	case h.Address == "" && onConsul:
		return model.Invalid("address", "it is required with consul, since the leader moves between machines and processes do not: run `regent host` and give its address")
	case h.Address == "" && h.RemoteHost != RemoteHost{}:
		return model.Invalid("address", "it is required with token_file, tls or allow_plain_http")
	case h.Address == "":
		return h.Validate()
	case !reflect.ValueOf(h.Config).IsZero():
		return model.Invalid("", "with an address, the settings for workloads belong in the config of `regent host`")
	}
	u, err := url.Parse(h.Address)
	switch {
	case err != nil || u.Hostname() == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https":
		return model.Invalid("address", "expected a URL such as https://edge-1:7722")
	case h.TokenFile == "":
		return model.Invalid("token_file", "it is required: give a file with the token of `regent host`")
	case u.Scheme == "http" && h.TLS != ClientTLS{}:
		return model.Invalid("address", "tls is set, so the address has to start with https://")
	case u.Scheme == "http" && !IsLoopback(u.Hostname()) && !h.AllowPlainHTTP:
		return model.Invalid("address", "plain HTTP to %s would expose the token and secrets: use https://, or set allow_plain_http: true", u.Host)
	}
	return nil
}
