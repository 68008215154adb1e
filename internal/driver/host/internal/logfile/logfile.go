//go:build linux

// Package logfile reads, follows and limits the files to which replicas append their output.
package logfile

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
)

const (
	// MaxBytes is the size above which a log's older half is discarded.
	MaxBytes   = 10 << 20
	chunkBytes = 64 << 10
	// excerptLines and excerptBytes limit the result of ReadLastLines.
	excerptLines       = 20
	excerptBytes       = 4 << 10
	followPollInterval = 50 * time.Millisecond
	// noEnd is the end position of a read that follows the log.
	noEnd = math.MaxInt64
)

// File is one replica's log. A running process keeps it open, so it is trimmed in place,
// from the start, which loses no concurrent write. A trimmed log may start with NUL bytes.
type File struct {
	path string
	// removed is closed when the deployment is removed.
	removed chan struct{}

	mu sync.Mutex
	// droppedBytes counts the bytes by which this daemon has shortened the file.
	// A position is a file offset plus droppedBytes, so it stays valid across a trim.
	droppedBytes int64
}

// OpenForAppend opens the log and makes uid its owner, because programs reopen it as /dev/stdout.
func (l *File) OpenForAppend(uid int) (*os.File, error) {
	f, err := os.OpenFile(l.path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err == nil && uid != 0 {
		if err = f.Chown(uid, uid); err != nil {
			f.Close()
		}
	}
	return f, err
}

// Trim discards the start of a log that exceeds MaxBytes, and reports whether the log is large and growing.
func (l *File) Trim(log *zap.Logger) (isGrowing bool) {
	info, err := os.Stat(l.path)
	if err != nil {
		return false
	}
	if info.Size() > MaxBytes {
		if err := filesystem.IgnoreNotExist(l.truncateHead()); err != nil {
			log.Warn("log trim failed", zap.String("path", l.path), zap.Int64("size_bytes", info.Size()), zap.Error(err))
			return false
		}
	}
	return info.Size() > MaxBytes/4 && time.Since(info.ModTime()) < time.Second
}

func (l *File) truncateHead() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	f, err := os.OpenFile(l.path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || info.Size()-skipHole(f, 0) <= MaxBytes {
		return err
	}
	// Truncating at a line boundary never leaves part of a secret, which could not be masked.
	end, buf := info.Size()-MaxBytes/2, make([]byte, chunkBytes)
	n, _ := f.ReadAt(buf, end)
	end += int64(bytes.IndexByte(buf[:n], '\n') + 1)
	if unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, end) != nil {
		l.droppedBytes += info.Size()
		return f.Truncate(0)
	}
	// ext4 and XFS can also collapse the hole, which reduces the file's apparent size.
	end -= end % chunkBytes // chunkBytes is a multiple of every block size.
	if unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_COLLAPSE_RANGE, 0, end) == nil {
		l.droppedBytes += end
	}
	return nil
}

// skipHole returns the first offset at or after offset that is not in a hole.
func skipHole(f *os.File, offset int64) int64 {
	if next, err := f.Seek(offset, unix.SEEK_DATA); err == nil {
		return next
	}
	return offset
}

// findTail returns the start and end positions of the last lineCount lines, or of all lines if lineCount is negative.
func (l *File) findTail(f *os.File, lineCount int) (start, end int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if end, err = f.Seek(0, io.SeekEnd); err != nil {
		return 0, 0, err
	}
	first := max(skipHole(f, 0), end-2*MaxBytes)
	start = first
	if lineCount == 0 {
		start = end
	}
	buf := make([]byte, chunkBytes)
	// The search skips the last byte, because a newline there starts no line.
	for offset := end - 1; lineCount > 0 && offset > first; {
		chunk := buf[:min(chunkBytes, offset-first)]
		offset -= int64(len(chunk))
		if _, err := f.ReadAt(chunk, offset); err != nil {
			return 0, 0, err
		}
		for i := bytes.LastIndexByte(chunk, '\n'); i >= 0; i = bytes.LastIndexByte(chunk[:i], '\n') {
			if lineCount--; lineCount == 0 {
				start = offset + int64(i) + 1
				break
			}
		}
	}
	return l.droppedBytes + start, l.droppedBytes + end, nil
}

// readChunk returns the data at position, or the oldest data if that was trimmed, and the next position.
// It reads nothing at or after end.
func (l *File) readChunk(f *os.File, buf []byte, position, end int64) ([]byte, int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, position, err
	}
	offset := max(position-l.droppedBytes, 0)
	if offset > size && end == noEnd { // The replica has truncated the file.
		offset = 0
	}
	offset = skipHole(f, offset)
	remainingBytes := max(end-l.droppedBytes-offset, 0)
	n, err := f.ReadAt(buf[:min(int64(len(buf)), remainingBytes)], offset)
	if errors.Is(err, io.EOF) {
		err = nil
	} else if i := bytes.LastIndexByte(buf[:n], '\n'); i >= 0 && int64(n) < remainingBytes {
		n = i + 1 // A trim could discard the rest of a partial line before the next read.
	}
	return bytes.TrimLeft(buf[:n], "\x00"), l.droppedBytes + offset + int64(n), err
}

// ReadLastLines returns the last whole lines, or "" if the log cannot be read.
func (l *File) ReadLastLines() string {
	f, err := os.Open(l.path)
	if err != nil {
		return ""
	}
	defer f.Close()
	start, end, err := l.findTail(f, excerptLines)
	if err != nil {
		return ""
	}
	position := max(start, end-excerptBytes)
	text, _, _ := l.readChunk(f, make([]byte, end-position), position, end)
	if position > start {
		_, text, _ = bytes.Cut(text, []byte("\n"))
	}
	return strings.ToValidUTF8(string(text), "\uFFFD")
}

// OpenReader returns the last lineCount lines, or all if lineCount is negative. With follow, the
// reader continues until the deployment is removed. Reads fail once ctx or daemonCtx has ended.
func (l *File) OpenReader(ctx, daemonCtx context.Context, lineCount int, follow bool) (io.ReadCloser, error) {
	f, err := os.Open(l.path)
	if err != nil {
		return nil, err
	}
	start, end, err := l.findTail(f, lineCount)
	if err != nil {
		f.Close()
		return nil, err
	}
	r, w := io.Pipe()
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		defer f.Close()
		defer cancel()
		defer context.AfterFunc(daemonCtx, cancel)()
		w.CloseWithError(l.copyRange(ctx, w, f, start, end, follow))
	}()
	return cancelingReader{r, cancel}, nil
}

// copyRange writes the log from position to end, or with follow until ctx ends or the deployment is removed.
func (l *File) copyRange(ctx context.Context, w io.Writer, f *os.File, position, end int64, follow bool) error {
	buf := make([]byte, chunkBytes)
	if follow {
		end = noEnd
	}
	for stopAtEOF := !follow; position < end; {
		text, next, err := l.readChunk(f, buf, position, end)
		if err == nil && len(text) > 0 {
			_, err = w.Write(text)
		}
		if err != nil {
			return err
		}
		if next != position {
			position = next
			continue
		}
		if stopAtEOF {
			break
		}
		select {
		case <-l.removed:
			stopAtEOF = true
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(followPollInterval):
		}
	}
	return nil
}

type cancelingReader struct {
	io.Reader
	cancel context.CancelFunc
}

func (r cancelingReader) Close() error {
	r.cancel()
	return nil
}
