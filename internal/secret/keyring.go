// Package secret encrypts instances' secrets, and masks them in text.
//
// Secrets are encrypted with random data keys. The store holds those, wrapped
// by each configured key, so changing the configured key is one write.
package secret

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// MinKeyLength is the length of the shortest configured key.
const MinKeyLength = 32

const aesKeySize = 32

// ErrWrongKey means that no configured key opens the store's data keys.
var ErrWrongKey = model.Errorf(model.CodeUnavailable,
	"this controller has the wrong secrets key: give its secrets_key_file the key that the store was written with")

var (
	errNoDataKey        = model.Errorf(model.CodeUnavailable, "the store has no data key yet")
	errDecryptionFailed = errors.New("a stored secret cannot be decrypted")
)

// Keyring seals and opens secrets. It is safe for concurrent use.
type Keyring struct {
	configured []cipher.AEAD
	latest     atomic.Pointer[dataKeys]
}

// dataKeys is a decrypted record.WrappedKeys. The last key encrypts new secrets.
type dataKeys struct {
	wrapped *record.WrappedKeys
	raw     []byte
	ciphers []cipher.AEAD
	// openedCount counts the record's copies that a configured key opens.
	openedCount int
}

// NewKeyring takes the text of a key file: one key on each line.
func NewKeyring(text string) (*Keyring, error) {
	var lines []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	if len(lines) == 0 {
		return nil, fmt.Errorf("the secrets key is empty: use %d or more random characters", MinKeyLength)
	}
	k := new(Keyring)
	for _, line := range lines {
		if len(line) < MinKeyLength {
			return nil, fmt.Errorf("a secrets key has %d characters: use %d or more random ones", len(line), MinKeyLength)
		}
		key, err := hkdf.Key(sha256.New, []byte(line), nil, "regent key wrapping", aesKeySize)
		if err != nil {
			return nil, fmt.Errorf("deriving the wrapping key: %w", err)
		}
		aead, err := newCipher(key)
		if err != nil {
			return nil, err
		}
		k.configured = append(k.configured, aead)
	}
	return k, nil
}

func newCipher(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, fmt.Errorf("creating an AES cipher: %w", err)
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Check fails with ErrWrongKey if this keyring cannot decrypt the store's data keys.
func (k *Keyring) Check(v store.View) error {
	if _, err := k.unwrap(v); !errors.Is(err, errNoDataKey) {
		return err
	}
	return nil
}

func (k *Keyring) unwrap(v store.View) (*dataKeys, error) {
	wrapped := record.DataKeys.Get(v, "")
	if wrapped == nil {
		return nil, errNoDataKey
	}
	if keys := k.latest.Load(); keys != nil && keys.wrapped == wrapped {
		return keys, nil
	}
	keys := &dataKeys{wrapped: wrapped}
	for _, sealed := range wrapped.Copies {
		for _, aead := range k.configured {
			if raw, err := aead.Open(nil, nil, sealed, nil); err == nil {
				keys.raw = raw
				keys.openedCount++
			}
		}
	}
	if keys.openedCount == 0 {
		return nil, ErrWrongKey
	}
	for key := range slices.Chunk(keys.raw, aesKeySize) {
		aead, err := newCipher(key)
		if err != nil {
			return nil, err
		}
		keys.ciphers = append(keys.ciphers, aead)
	}
	k.latest.Store(keys)
	return keys, nil
}

// Sync commits Wrap, and returns once compaction has removed everything that a removed key decrypts.
func (k *Keyring) Sync(ctx context.Context, s *store.Store) error {
	if err := s.Write(ctx, k.Wrap); err != nil {
		return err
	}
	return s.FinishFullCompaction(ctx)
}

// Wrap encrypts the store's data keys with exactly the configured keys. If that removes a key, it adds a new data key
// for later secrets.
func (k *Keyring) Wrap(tx *store.Txn) error {
	keys, err := k.unwrap(tx)
	var raw []byte
	switch {
	case errors.Is(err, errNoDataKey):
		raw = newDataKey()
	case err != nil:
		return err
	case keys.openedCount < len(keys.wrapped.Copies):
		raw = slices.Concat(keys.raw, newDataKey())
		tx.ForceCompaction()
	case keys.openedCount < len(k.configured):
		raw = keys.raw
	default:
		return nil
	}
	wrapped := new(record.WrappedKeys)
	for _, aead := range k.configured {
		wrapped.Copies = append(wrapped.Copies, aead.Seal(nil, nil, raw, nil))
	}
	record.DataKeys.Put(tx, "", wrapped)
	return nil
}

func newDataKey() []byte {
	key := make([]byte, aesKeySize)
	_, _ = rand.Read(key) // Never fails.
	return key
}

// Seal encrypts a value under a new version.
func (k *Keyring) Seal(v store.View, value string) (record.Secret, error) {
	keys, err := k.unwrap(v)
	if err != nil {
		return record.Secret{}, err
	}
	index, version := len(keys.ciphers)-1, model.NewID()
	head := binary.AppendUvarint(nil, uint64(index))
	return record.Secret{Version: version, Sealed: keys.ciphers[index].Seal(head, nil, []byte(value), []byte(version))}, nil
}

// Open decrypts a secret.
func (k *Keyring) Open(v store.View, s record.Secret) (string, error) {
	keys, err := k.unwrap(v)
	if err != nil {
		return "", err
	}
	index, n := binary.Uvarint(s.Sealed)
	if n <= 0 || index >= uint64(len(keys.ciphers)) {
		return "", errDecryptionFailed
	}
	value, err := keys.ciphers[index].Open(nil, nil, s.Sealed[n:], []byte(s.Version))
	if err != nil {
		return "", errDecryptionFailed
	}
	return string(value), nil
}

// Generate returns a random value that needs no quoting in any file or URL.
func Generate() string { return rand.Text() }
