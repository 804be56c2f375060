"""The manifests in deploy/kubernetes, on a real cluster. The tests share it, and run in order."""
import json
import re

import pytest

from lab import network, node
from lab.cluster import Cluster
from lab.lab import CANARY_PORT

pytestmark = pytest.mark.heavy

MANIFESTS = node.PROJECT / "deploy/kubernetes"
RAW = f"nc -w2 {network.PUBLIC} {CANARY_PORT} </dev/null || echo closed"


@pytest.fixture(scope="module")
def cluster(whole_lab):
    lab = whole_lab
    lab.require("kubelet", "containerd", "podman")
    tree = node.make_tree(lab.root / "postern-tree")
    node.add_program(tree, "/usr/local/bin/postern")
    (tree / "etc/ssl/certs/ca-certificates.crt").write_bytes(lab.authority.pem)
    lab.do(f"tar -C {tree} -cf ~/postern.tar .")
    cluster = Cluster(lab)
    try:
        cluster.start({"agent:1": (lab.image, ["/bin/sleep", "86400"]),
                       "postern:0.1.0": (lab.root / "postern.tar", ["postern"])})
        lab.do("kubectl create namespace agents; kubectl create namespace other")
        lab.do(node.recipe("kubernetes.md", "Installing")[0], cwd=MANIFESTS)
        cluster.await_success("test -f /etc/cni/net.d/00-0-postern.conflist")
        yield cluster
    finally:
        cluster.stop()


def start(lab, namespace, name, metadata=None, **container):
    lab.do("kubectl apply -f -", input=json.dumps({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, **(metadata or {})},
        "spec": {"containers": [{"name": "agent", "image": "agent:1", **container}]}}))


def await_ready(lab, namespace, name):
    lab.do(f"kubectl -n {namespace} wait --timeout=90s --for=condition=Ready pod/{name}")


def await_event(cluster, namespace, name, text):
    cluster.await_success(f"kubectl -n {namespace} events --for pod/{name} | grep -q '{text}'")
    assert cluster.lab.do(f"kubectl -n {namespace} get pod {name} "
                          "-o jsonpath={.status.phase}") == "Pending"


def inside(lab, namespace, name, script):
    return lab.do(f"kubectl -n {namespace} exec {name} -- sh -c '{script}'")


def reached(lab, namespace, name):
    output = inside(lab, namespace, name, "curl -s http://example.com/; "
                    f"curl -ks https://pypi.org/simple/greeting/; {RAW}")
    return re.findall(r"hello|greeting|canary|closed", output)


def records(lab):
    output = lab.do("kubectl -n postern logs daemonset/postern -c server")
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def test_the_namespace_and_the_annotation_choose_the_policy(lab, cluster):
    lab.do("kubectl apply -f -", input=node.recipe("kubernetes.md", "A pod", "yaml")[0])
    pods = [("agents", "worker"), ("agents", "plain"), ("other", "plain"), ("kube-system", "plain")]
    for pod in pods[1:]:
        start(lab, *pod)
    for pod in pods:
        await_ready(lab, *pod)
    assert [set(reached(lab, *pod)) for pod in pods] == [
        {"hello", "greeting", "closed"}, {"greeting", "closed"}, {"closed"},
        {"hello", "greeting", "canary"}]
    uid = lab.do("kubectl -n agents get pod worker -o jsonpath={.metadata.uid}")
    record, = (one for one in records(lab)
               if one["event"] == "request" and one["host"] == "example.com")
    assert record["sandbox"].startswith("agents.worker.")
    assert [record["labels"][f"k8s.{key}"] for key in ("namespace", "pod", "uid")] == [
        "agents", "worker", uid]


def test_a_declared_port_is_reachable_through_a_service(lab, cluster):
    lab.do("kubectl -n agents label pod worker app=worker; kubectl -n agents expose pod worker")
    address = lab.do("kubectl -n agents get service worker -o jsonpath={.spec.clusterIP}")
    cluster.await_success(f"kubectl -n kube-system exec plain -- curl -m2 {address}:8000/os-release"
                          " | grep ID=lab")


def test_a_pod_that_asks_for_too_much_does_not_start(lab, cluster):
    start(lab, "other", "greedy", {"annotations": {"postern/policy": "web.yaml"}})
    start(lab, "agents", "mighty", securityContext={"capabilities": {"add": ["NET_ADMIN"]}})
    await_event(cluster, "other", "greedy", "is not permitted")
    await_event(cluster, "agents", "mighty", "CAP_NET_ADMIN")
    lab.do("kubectl -n other delete pod greedy; kubectl -n agents delete pod mighty")


def test_a_change_to_the_configmap_reaches_running_pods(lab, cluster):
    patch = json.dumps({"data": {"server.yaml": "allow: [example.com]"}})
    lab.do(f"kubectl -n postern patch configmap postern -p '{patch}'")
    cluster.await_success("kubectl -n other exec plain -- curl -f http://example.com/")


def test_without_the_daemonset_pods_are_closed_and_none_starts(lab, cluster):
    lab.do("kubectl -n postern delete daemonset postern --cascade=foreground")
    assert reached(lab, "agents", "worker") == ["closed"]
    start(lab, "agents", "late")
    await_event(cluster, "agents", "late", "is it running")
    lab.do(f"kubectl apply -f {MANIFESTS}/node.yaml")
    await_ready(lab, "agents", "late")
    assert set(reached(lab, "agents", "worker")) == {"hello", "greeting", "closed"}


def test_a_sandbox_goes_with_its_pod(lab, cluster):
    lab.do("kubectl -n agents delete pod late --grace-period=1")
    cluster.await_success("postern sandbox list >list && ! grep agents.late list")
    assert "agents.worker" in lab.do("postern sandbox list")


def test_the_shared_gateway(lab, cluster):
    lab.do(node.recipe("kubernetes.md", "A shared gateway")[0], cwd=MANIFESTS)
    address = lab.do("kubectl -n postern get service gateway -o jsonpath={.spec.clusterIP}")
    fetch = f"kubectl -n kube-system exec plain -- curl -sm5 -x {address}:3128"
    cluster.await_success(f"{fetch} http://example.com/ | grep hello")
    assert "reason: no-rule" in lab.do(f"{fetch} http://denied.test/")
