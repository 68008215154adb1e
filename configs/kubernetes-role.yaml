# What Regent needs in a Kubernetes cluster: kubectl apply -f kubernetes-role.yaml
#
# Give Regent a namespace of its own. It may read every Secret there.
apiVersion: v1
kind: Namespace
metadata:
  name: regent
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: regent
  namespace: regent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: regent
  namespace: regent
rules:
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete, deletecollection]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, create, patch, delete, deletecollection]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, create, patch, deletecollection]
  # Regent replaces pods itself, one at a time.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete, deletecollection]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Events say why a pod could not be created.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # One ConfigMap holds the latest leader's epoch.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: regent
  namespace: regent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: regent}
subjects:
  - {kind: ServiceAccount, name: regent, namespace: regent}
---
# Without the last two, instances run as usual and the location lists no nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: regent-nodes
rules:
  - apiGroups: ["", metrics.k8s.io]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: regent-nodes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: regent-nodes}
subjects:
  - {kind: ServiceAccount, name: regent, namespace: regent}
