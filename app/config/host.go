package config

import (
	"cmp"

	"github.com/regent-cp/regent/internal/driver/host"
	"github.com/regent-cp/regent/model"
)

// Host is the config file of `regent host`.
type Host struct {
	Listener
	DataDir   string    `json:"data_dir,omitzero"`
	TokenFile string    `json:"token_file,omitzero"`
	LogLevel  LogLevel  `json:"log_level"`
	LogFormat LogFormat `json:"log_format,omitzero"`
	host.Config
}

func (c *Host) listPathFields() []*string {
	return append(listWorkloadPathFields(&c.Config), &c.DataDir, &c.TokenFile, &c.TLS.CertFile, &c.TLS.KeyFile)
}

// HostFlags is the command line of `regent host`. What is set overrides the config file.
type HostFlags struct {
	ConfigFile, DataDir, TokenFile, Listen string
	// DefaultDataDir applies if neither the flags nor the file name a data directory.
	DefaultDataDir string
}

// Load is the same as ControllerFlags.Load, for a host.
func (f HostFlags) Load() (*Host, error) {
	c := &Host{}
	file, err := readConfigFile(f.ConfigFile, c)
	if err != nil {
		return nil, err
	}
	file.resolvePaths(c.listPathFields()...)
	c.DataDir = cmp.Or(ToAbsolutePath(f.DataDir), c.DataDir, f.DefaultDataDir)
	c.TokenFile = cmp.Or(ToAbsolutePath(f.TokenFile), c.TokenFile)
	c.Listen = cmp.Or(f.Listen, c.Listen, DefaultHostListen)
	switch {
	case c.DataDir == "":
		err = errNoDataDir
	case c.TokenFile == "":
		err = model.Invalid("token_file", "a token is required, since whoever reaches a host can run code on it: give --token-file; `regent init` makes one")
	default:
		err = cmp.Or(c.validate(), c.Validate())
	}
	if err != nil {
		return nil, file.withPosition(err)
	}
	return c, nil
}
