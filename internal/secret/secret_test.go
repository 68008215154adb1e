package secret_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
)

var oldKey, newKey = strings.Repeat("o", 32), strings.Repeat("n", 32)

func newKeyring(t *testing.T, lines ...string) *secret.Keyring {
	t.Helper()
	k, err := secret.NewKeyring(strings.Join(lines, "\r\n") + "\n")
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func newSyncedKeyring(t *testing.T, s *store.Store, lines ...string) *secret.Keyring {
	t.Helper()
	k := newKeyring(t, lines...)
	if err := k.Sync(t.Context(), s); err != nil {
		t.Fatal(err)
	}
	return k
}

func sealSecret(t *testing.T, k *secret.Keyring, s *store.Store, value string) record.Secret {
	t.Helper()
	sealed, err := k.Seal(s.CachedState(), value)
	if err != nil {
		t.Fatal(err)
	}
	return sealed
}

func TestShortKeysAreRefused(t *testing.T) {
	for _, text := range []string{"", " \n", "short", oldKey + "\nshort"} {
		if _, err := secret.NewKeyring(text); err == nil || strings.Contains(err.Error(), oldKey) {
			t.Errorf("NewKeyring(%q) = %v", text, err)
		}
	}
}

func TestWrongKeyOpensAndChangesNothing(t *testing.T) {
	s, _ := storetest.New(t)
	sealed := sealSecret(t, newSyncedKeyring(t, s, oldKey), s, "value")
	wrong, revision := newKeyring(t, newKey), s.CachedState().Revision()
	_, openErr := wrong.Open(s.CachedState(), sealed)
	_, sealErr := wrong.Seal(s.CachedState(), "other")
	for _, err := range []error{wrong.Check(s.CachedState()), wrong.Sync(t.Context(), s), openErr, sealErr} {
		if !errors.Is(err, secret.ErrWrongKey) {
			t.Errorf("got %v, want ErrWrongKey", err)
		}
	}
	newSyncedKeyring(t, s, oldKey)
	if s.CachedState().Revision() != revision {
		t.Error("the store was written to")
	}
}

func TestRotatingTheKey(t *testing.T) {
	s, _ := storetest.New(t)
	old := newSyncedKeyring(t, s, oldKey)
	early, leaked := sealSecret(t, old, s, "early"), s.CachedState()

	newSyncedKeyring(t, s, oldKey, newKey)
	for _, key := range []string{oldKey, newKey} {
		if got, err := newKeyring(t, key).Open(s.CachedState(), early); got != "early" {
			t.Fatalf("while both keys are configured, one opens %q, %v", got, err)
		}
	}

	rotated := newSyncedKeyring(t, s, newKey)
	late := sealSecret(t, rotated, s, "late")
	for want, sealed := range map[string]record.Secret{"early": early, "late": late} {
		if got, err := rotated.Open(s.CachedState(), sealed); got != want {
			t.Errorf("the new key opens %q, %v; want %q", got, err, want)
		}
	}
	if err := old.Check(s.CachedState()); !errors.Is(err, secret.ErrWrongKey) {
		t.Errorf("the old key gives %v", err)
	}
	if got, err := old.Open(leaked, late); err == nil {
		t.Errorf("the old key and an old backup open a later secret: %q", got)
	}
}

func TestRemovedKeyOpensNothingThatIsStored(t *testing.T) {
	backend := storetest.Embedded(t)
	s := storetest.Run(t, store.Config{Backend: backend})
	newSyncedKeyring(t, s, oldKey)
	wrapped := base64.StdEncoding.EncodeToString(record.DataKeys.Get(s.CachedState(), "").Copies[0])
	isStored := func() bool {
		pairs, err := backend.Do(t.Context(), store.Op{Verb: store.List})
		if err != nil {
			t.Fatal(err)
		}
		return slices.ContainsFunc(pairs, func(p store.Pair) bool { return strings.Contains(storetest.Plain(p.Value), wrapped) })
	}
	if newSyncedKeyring(t, s, oldKey, newKey); !isStored() {
		t.Fatal("the old key's copy of the data key cannot be seen in the journal")
	}
	if newSyncedKeyring(t, s, newKey); isStored() {
		t.Error("the old key's copy of the data key is still stored")
	}
}

func TestDamagedSecretIsAnError(t *testing.T) {
	s, _ := storetest.New(t)
	k := newSyncedKeyring(t, s, oldKey)
	sealed := sealSecret(t, k, s, "plain text")
	if bytes.Contains(sealed.Sealed, []byte("plain")) {
		t.Error("the value is stored in the clear")
	}
	damaged := []record.Secret{{}, {Version: "other", Sealed: sealed.Sealed}}
	for i := range sealed.Sealed {
		flipped := bytes.Clone(sealed.Sealed)
		flipped[i] ^= 1
		damaged = append(damaged, record.Secret{Version: sealed.Version, Sealed: flipped}, record.Secret{Version: sealed.Version, Sealed: sealed.Sealed[:i]})
	}
	for _, d := range damaged {
		if got, err := k.Open(s.CachedState(), d); err == nil {
			t.Errorf("%x opens as %q", d.Sealed, got)
		}
	}
}

func TestMask(t *testing.T) {
	for _, c := range []struct {
		text, want string
		values     []string
	}{
		{"token=abc&x=abc", "token=[secret]&x=[secret]", []string{"abc"}},
		{"nothing", "nothing", []string{"", "abc"}},
		{"<abcdef>", "<[secret]>", []string{"abc", "abcdef"}},
		{"<abcdef>", "<[secret]>", []string{"abcd", "cdef"}},
		{"ends in ab", "ends in ab", []string{"abc"}},
		{"log: second line\nlog: }\n", "log: [secret]\nlog: }\n", []string{"{first line\r\nsecond line\n}"}},
	} {
		if got := secret.NewMasker(c.values).Mask(c.text); got != c.want {
			t.Errorf("Mask(%q, %q) = %q, want %q", c.text, c.values, got, c.want)
		}
	}
}

func TestEncodedSecretsAreMasked(t *testing.T) {
	const value = `p@ss word/"+&???>>>`
	mask := secret.NewMasker([]string{value}).Mask
	for _, text := range []string{url.QueryEscape(value), url.PathEscape(value), `p@ss word/\"+&???>>>`} {
		if got := mask(text); got != secret.Masked {
			t.Errorf("%s is masked as %s", text, got)
		}
	}
	// Up to one character at each end holds some bits of the secret's neighbours.
	for _, user := range []string{"", "u", "u:", "us:"} {
		for _, alphabet := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			before, after, masked := strings.Cut(mask(alphabet.EncodeToString([]byte(user+value))), secret.Masked)
			if !masked || len(before) != alphabet.EncodedLen(len(user)) || len(after) > 1 {
				t.Errorf("after %q it is masked as %s…%s", user, before, after)
			}
		}
	}
}

func TestStreamIsMaskedHoweverItIsDivided(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.StringMatching(`[xy]{1,5}`), 1, 3).Draw(t, "values")
		chunks := rapid.SliceOf(rapid.StringMatching(`[xyz\n]{0,6}`)).Draw(t, "chunks")
		readers := make([]io.Reader, len(chunks))
		for i, chunk := range chunks {
			readers[i] = strings.NewReader(chunk)
		}
		got, err := io.ReadAll(secret.MaskReader(io.MultiReader(readers...), func() []string { return values }))
		if want := secret.NewMasker(values).Mask(strings.Join(chunks, "")); err != nil || string(got) != want {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
		for _, value := range values {
			if bytes.Contains(got, []byte(value)) {
				t.Fatalf("%q shows %q", got, value)
			}
		}
	})
}

func TestBrokenStreamShowsWholeLinesAndNoHalfSecret(t *testing.T) {
	broken := io.MultiReader(strings.NewReader("ready\npassword hunt"), iotest.ErrReader(io.ErrUnexpectedEOF))
	got, err := io.ReadAll(secret.MaskReader(broken, func() []string { return []string{"hunter2"} }))
	if string(got) != "ready\npassword " || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %q, %v", got, err)
	}
}
