package kubernetes

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// The paths, the bind address and the user name inside a container.
const (
	homePath    = "/regent/home"
	tmpPath     = "/regent/tmp"
	filesPath   = "/regent/files/"
	volumesPath = "/regent/volumes/"
	bindAddress = "0.0.0.0"
	userName    = "regent"
)

// Environment variables that the workload's variables refer to.
const (
	reservedEnvPrefix = "_REGENT_"
	replicaVar        = reservedEnvPrefix + "REPLICA"
)

func secretVar(name string) string { return reservedEnvPrefix + "SECRET_" + name }
func secretKey(name string) string { return "secret." + name }
func fileKey(name string) string   { return "file." + name }

// portNumber is the port of both the container and the Service.
func portNumber(p model.Port) int {
	if p.Pinned != 0 {
		return p.Pinned
	}
	return p.Number
}

func usesReplica(t model.Text) bool {
	return slices.ContainsFunc(t, func(p model.Part) bool { return p.Ref == model.RefReplica })
}

// resolveStaticReference formats the references that are the same for every replica and are no secret.
func resolveStaticReference(w *model.Workload, p model.Part) string {
	switch p.Ref {
	case model.RefPort:
		return strconv.Itoa(portNumber(w.Ports[p.Name]))
	case model.RefVolume:
		return volumesPath + p.Name
	case model.RefFile:
		return filesPath + p.Name
	case model.RefBind:
		return bindAddress
	}
	return ""
}

// interpolate writes t for a field in which kubelet expands $(NAME) and reduces $$ to $.
func interpolate(w *model.Workload, t model.Text) string {
	var b strings.Builder
	for _, p := range t {
		switch p.Ref {
		case "":
			b.WriteString(strings.ReplaceAll(p.Literal, "$", "$$"))
		case model.RefReplica:
			b.WriteString("$(" + replicaVar + ")")
		case model.RefSecret:
			b.WriteString("$(" + secretVar(p.Name) + ")")
		default:
			b.WriteString(resolveStaticReference(w, p))
		}
	}
	return b.String()
}

func interpolateAll(w *model.Workload, texts []model.Text) []string {
	values := make([]string, len(texts))
	for i, t := range texts {
		values[i] = interpolate(w, t)
	}
	return values
}

// listEnvSecrets names the secrets that variables refer to.
func listEnvSecrets(w *model.Workload) []string {
	names := map[string]bool{}
	for _, t := range w.Env {
		for _, p := range t {
			if p.Ref == model.RefSecret {
				names[p.Name] = true
			}
		}
	}
	return sortedKeys(names)
}

// buildSecretData holds the files, the secrets for variables, and the account. A file
// that uses ${replica} has a copy for each, so that no image needs a shell to write it.
func buildSecretData(d driver.Deployment) map[string][]byte {
	w := d.Workload
	uid, gid, _ := resolveUser(w.User) // ValidateWorkload has rejected an invalid user.
	data := map[string][]byte{
		"passwd": fmt.Appendf(nil, "root:x:0:0::/root:/sbin/nologin\n%s:x:%d:%d::%s:/bin/sh\n", userName, uid, gid, homePath),
		"group":  fmt.Appendf(nil, "root:x:0:\n%s:x:%d:\n", userName, gid),
	}
	for _, name := range listEnvSecrets(w) {
		data[secretKey(name)] = []byte(d.Secrets[name])
	}
	content := func(t model.Text, replica int) []byte {
		return []byte(t.Expand(func(p model.Part) string {
			switch p.Ref {
			case model.RefSecret:
				return d.Secrets[p.Name]
			case model.RefReplica:
				return strconv.Itoa(replica)
			}
			return resolveStaticReference(w, p)
		}))
	}
	for name, t := range w.Files {
		if !usesReplica(t) {
			data[fileKey(name)] = content(t, 0)
			continue
		}
		for replica := range w.Replicas {
			data[fileKey(name)+"."+strconv.Itoa(replica)] = content(t, replica)
		}
	}
	return data
}
