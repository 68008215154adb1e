package bolt

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/regent-cp/regent/internal/store"
)

// ErrDamaged is in the error for a file that is empty, truncated or corrupt. The file is left as it is.
var ErrDamaged = errors.New("move it away, start the controller, and run `regent restore BACKUP`; " +
	"or move it away and run `regent serve --new-cluster` once to abandon the cluster")

// Open opens or creates the file, verifies it, and locks it against other processes.
func Open(path string) (*Backend, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = createFile(path)
	case err == nil && info.Size() == 0:
		err = errors.New("it is empty")
	case err == nil:
		err = verifyFile(path)
	}
	var db *bbolt.DB
	if err == nil {
		db, err = openWritable(path)
	}
	_, isSystemError := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		return &Backend{db: db, changed: make(chan struct{})}, nil
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%s is in use by another controller; stop that one, or choose another data directory", path)
	case isSystemError:
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return nil, fmt.Errorf("%s is damaged (%w): %w", path, err, ErrDamaged)
}

func openWritable(path string) (*bbolt.DB, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType})
	if err != nil {
		return nil, err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucketIfNotExists(bucketName)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// createFile links the file to path only when it is complete, so that a crash leaves no partial file there.
func createFile(path string) error {
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer directory.Close()
	temporary, err := os.CreateTemp(directory.Name(), "."+filepath.Base(path))
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	defer temporary.Close()
	db, err := bbolt.Open(temporary.Name(), 0o600, nil)
	if err != nil {
		return err
	}
	if err := db.Close(); err != nil {
		return err
	}
	// Unlike a rename, a link never replaces a file that another process has just created.
	if err := os.Link(temporary.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return directory.Sync()
}

func verifyFile(path string) error {
	// A read-only open takes the file lock, and reads only the meta pages.
	var file *os.File
	db, err := bbolt.Open(path, 0, &bbolt.Options{Timeout: time.Second, ReadOnly: true, OpenFile: func(name string, flag int, mode fs.FileMode) (_ *os.File, err error) {
		file, err = os.OpenFile(name, flag, mode)
		return file, err
	}})
	if err != nil {
		return err
	}
	defer db.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := checkPages(file, uint64(info.Size()), uint64(db.Info().PageSize)); err != nil {
		return err
	}
	return db.View(verifyContent)
}

func verifyContent(tx *bbolt.Tx) (err error) {
	// The errors are not passed on, as they quote the file. The channel must be drained.
	for range tx.Check() {
		err = errors.New("its keys are out of order, or pages are lost")
	}
	if err != nil {
		return err
	}
	bucket := tx.Bucket(bucketName)
	if bucket == nil {
		if tx.ID() > 1 { // A new file is at transaction 1.
			return errors.New("its bucket is missing")
		}
		return nil
	}
	get := func(key string) store.Pair { return decodePair(key, bucket.Get([]byte(key))) }
	return store.Verify(get, func(yield func(store.Pair) bool) {
		c := bucket.Cursor()
		for k, v := c.First(); k != nil && yield(decodePair(string(k), v)); {
			k, v = c.Next()
		}
	})
}
