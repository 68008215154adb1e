package api

import (
	"time"

	"github.com/regent-cp/regent/internal/admission"
)

// SetStreamLimits lowers limits that a test could not reach quickly.
func (s *Server) SetStreamLimits(perTenant int, writeTimeout time.Duration) {
	s.pools.streams, s.writeTimeout = admission.NewPool(int64(perTenant), admission.Unlimited), writeTimeout
}
