package app

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/internal/secret"
)

// minTokenLength makes a token infeasible to guess.
const minTokenLength = 16

// generateKey returns 256 random bits as text.
func generateKey() string { return rand.Text() + rand.Text() + "\n" }

// ensureKeyFile writes a new key to path, unless there is a file.
func ensureKeyFile(path string) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := renameio.WriteFile(path, []byte(generateKey()), 0o600); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

// checkNotWorldReadable fails if every user can read a credential, with which a replica on this
// machine could take over the host. A missing file is reported by the code that opens it.
func checkNotWorldReadable(paths ...string) error {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o004 != 0 {
			return fmt.Errorf("every user can read %s, and so could the services that run here: run `chmod o-rwx %[1]s`", path)
		}
	}
	return nil
}

// checkCredentials calls checkNotWorldReadable for a controller that runs replicas itself.
func checkCredentials(c *config.Controller) error {
	files, runsReplicas := []string{c.API.AdminTokenFile, c.API.TLS.KeyFile, c.SecretsKeyFile}, false
	for _, l := range c.Locations {
		switch {
		case l.Nomad != nil:
			files = append(files, l.Nomad.TokenFile, l.Nomad.TLS.KeyFile)
		case l.Kubernetes != nil:
			files = append(files, l.Kubernetes.Kubeconfig)
		case l.Host.Address != "":
			files = append(files, l.Host.TokenFile)
		default:
			runsReplicas = true
		}
	}
	if !runsReplicas {
		return nil
	}
	return checkNotWorldReadable(files...)
}

// readToken reads the file that a field of the config names.
func readToken(field, path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("%s: %w", field, err)
	}
	token := strings.TrimSpace(string(data))
	if len(token) < minTokenLength || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s: %s has to hold one token of %d or more ASCII characters, with no spaces", field, path, minTokenLength)
	}
	return token, nil
}

func readKeyring(path string) (*secret.Keyring, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("secrets_key_file: %w", err)
	}
	keys, err := secret.NewKeyring(string(data))
	if err != nil {
		return nil, fmt.Errorf("secrets_key_file: %s: %w", path, err)
	}
	return keys, nil
}
