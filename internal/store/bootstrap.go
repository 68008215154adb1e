package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
)

// readOrCreateHead reads the head. If there is none, it initialises the store, unless this
// controller has seen a head or there is other evidence of an earlier cluster.
func (s *Store) readOrCreateHead(ctx context.Context) (head, error) {
	pair, err := s.readHeadWithin(ctx, callTimeout)
	if err == nil && pair.Version == 0 && s.CachedState() == nil {
		// Another controller's first commit is such evidence too, so the head is read again in any case.
		bootstrapErr := s.checkNoEarlierCluster(ctx)
		if bootstrapErr == nil {
			bootstrapErr = s.bootstrapStore(ctx)
		}
		if pair, err = s.readHeadWithin(ctx, callTimeout); err == nil && pair.Version == 0 {
			err = bootstrapErr
		}
	}
	if err != nil {
		return head{}, err
	}
	return parseHead(pair)
}

func (s *Store) readHeadWithin(ctx context.Context, timeout time.Duration) (Pair, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return s.readHead(ctx)
}

// checkNoEarlierCluster keeps the evidence that it finds, as the search may read a whole store.
func (s *Store) checkNoEarlierCluster(ctx context.Context) (err error) {
	if s.firstStart.NewCluster {
		return nil
	}
	if s.earlierClusterEvidence == "" {
		if s.earlierClusterEvidence, err = s.detectEarlierCluster(ctx); err != nil || s.earlierClusterEvidence == "" {
			return err
		}
	}
	return fmt.Errorf("%s is missing or empty, but %s: %w, or start a controller once with `regent serve --new-cluster` to abandon that cluster",
		cmp.Or(s.firstStart.StoreName, "the store"), s.earlierClusterEvidence, errHeadMissing)
}

func (s *Store) detectEarlierCluster(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	if find := s.firstStart.FindEvidence; find != nil {
		if evidence, err := find(ctx); err != nil || evidence != "" {
			return evidence, err
		}
	}
	pairs, err := s.backend.Do(ctx, Op{Verb: List, Key: dataPrefix})
	if err != nil || len(pairs) == 0 {
		return "", err
	}
	return fmt.Sprintf("%d keys of an earlier cluster remain under %s", len(pairs), dataPrefix), nil
}

func (s *Store) bootstrapStore(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	format, _, err := s.chooseFormat(ctx)
	if err != nil {
		return err
	}
	b := newBatch(newEmptyState(s, format, newID(), 0))
	w := &writeRequest{internal: true, fn: func(tx *Txn) error {
		tx.forceCommit = true
		if s.seed == nil {
			return nil
		}
		return s.seed(tx)
	}}
	if b.addWrite(w); w.result != nil {
		return fmt.Errorf("seed the store: %w", w.result)
	}
	_, err = s.backend.Do(ctx, b.buildCommitOps(0)...)
	if errors.Is(err, ErrConflict) {
		return nil
	} else if err == nil {
		s.log.Info("initialised a new store", zap.String("cluster", b.head.Cluster))
	}
	return err
}

// FirstStart decides whether a back end with no head is initialised.
type FirstStart struct {
	// StoreName names the back end in errors, such as by the path of its file.
	StoreName string
	// FindEvidence describes a trace of an earlier cluster outside the back end, or returns "". It may be nil.
	FindEvidence func(context.Context) (string, error)
	// NewCluster initialises the store whatever the evidence.
	NewCluster bool
}
