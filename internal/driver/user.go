package driver

import (
	"strconv"
	"strings"

	"github.com/regent-cp/regent/model"
)

// ParseUser parses a container's user, which is UID or UID:GID. A name is rejected, because the owner of
// files and volumes is set outside the image that defines the name.
func ParseUser(user string) (uid, gid int, err error) {
	owner, group, hasGroup := strings.Cut(user, ":")
	if !hasGroup {
		group = owner
	}
	u, uidErr := strconv.ParseUint(owner, 10, 31)
	g, gidErr := strconv.ParseUint(group, 10, 31)
	if uidErr != nil || gidErr != nil {
		return 0, 0, model.Invalid("workload.user", "%q is not a numeric UID or UID:GID, which a container requires", user)
	}
	return int(u), int(g), nil
}
