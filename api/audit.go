package api

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/regent-cp/regent/model"
)

// The limit on entries per second for callers with no valid token, who could otherwise fill the disk.
const (
	anonymousAuditRate  = 10
	anonymousAuditBurst = 1000
)

type auditLimiter struct {
	*rate.Limiter
	// suppressedCount counts the entries dropped since the last one that was logged.
	suppressedCount atomic.Int64
}

// writeAuditEntry logs a write, a read of secrets, a 401 or a 403, at most once per request.
func (c *requestContext) writeAuditEntry() {
	denied := c.status == http.StatusUnauthorized || c.status == http.StatusForbidden
	if c.isAudited || c.route.isRead() && !c.route.hasFlag(returnsSecrets) && !denied {
		return
	}
	c.isAudited = true
	var suppressedCount int64
	if limiter := &c.server.anonymousAudit; c.principal.Role == "" {
		if !limiter.Allow() {
			limiter.suppressedCount.Add(1)
			return
		}
		suppressedCount = limiter.suppressedCount.Swap(0)
	}
	fields := append(make([]zap.Field, 0, 12),
		zap.String("who", c.principal.Name),
		zap.String("role", string(c.principal.Role)),
		zap.String("operation", c.route.id),
		zap.String("path", truncate(c.r.URL.Path)),
		zap.String("from", getClientAddress(c.r, c.server.cfg.TrustedProxies)),
		zap.Int("status", c.status),
		zap.String("result", c.getAuditResult()),
	)
	for _, f := range [][2]string{{"token", c.principal.TokenID}, {"subject", c.subject}, {"query", truncate(c.formatKnownQuery())}, {"reason", c.getAuditReason()}} {
		if f[1] != "" {
			fields = append(fields, zap.String(f[0], f[1]))
		}
	}
	if c.revision != 0 {
		fields = append(fields, zap.Uint64("revision", c.revision))
	}
	if suppressedCount != 0 {
		fields = append(fields, zap.Int64("suppressed", suppressedCount))
	}
	c.server.cfg.Audit.Info("API call", fields...)
}

func (c *requestContext) getAuditResult() string {
	switch {
	case c.status >= statusClientClosedRequest:
		return "unknown"
	case c.problem != nil:
		return "refused"
	case c.options.DryRun:
		return "dry_run"
	case c.action != "":
		return string(c.action)
	}
	return "ok"
}

// getAuditReason returns only the code of a parse or validation error, whose detail may quote the body.
func (c *requestContext) getAuditReason() string {
	switch {
	case c.problem == nil:
		return ""
	case c.problem.Code == model.CodeMalformed, c.problem.Code == model.CodeInvalid:
		return string(c.problem.Code)
	}
	return truncate(c.problem.Detail)
}

// formatKnownQuery omits the parameters that the route does not accept, which may include a token.
func (c *requestContext) formatKnownQuery() string {
	if c.r.URL.RawQuery == "" {
		return ""
	}
	query := c.r.URL.Query()
	for name := range query {
		if c.route.params[name] == nil {
			delete(query, name)
		}
	}
	return query.Encode()
}

// truncate limits the size of client-supplied text in an audit entry.
func truncate(text string) string { return text[:min(len(text), 512)] }

// getClientAddress returns the nearest sender that is not a trusted proxy. Each proxy
// appends its peer to X-Forwarded-For, so the entries further left may be forged.
func getClientAddress(r *http.Request, trusted []netip.Prefix) string {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil {
		return r.RemoteAddr
	}
	address := peer.Addr().Unmap()
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header["X-Forwarded-For"], ","), ",")) {
		if !slices.ContainsFunc(trusted, func(p netip.Prefix) bool { return p.Contains(address) }) {
			break
		}
		sender, err := netip.ParseAddr(strings.TrimSpace(hop))
		if err != nil {
			break
		}
		address = sender.Unmap().WithZone("")
	}
	return address.String()
}
