"""A local cluster: real etcd and kube-apiserver, with simulated kubelets."""
