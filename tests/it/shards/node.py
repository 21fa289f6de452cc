"""Stands between ackcheck and kubectl, and does there what only a node could.

It reports pods as running when they are listed, and runs a pod's command as a process, with its
volumes as folders, when the pod is attached to. Every other request goes to the real kubectl.
"""

import base64
import json
import os
import ssl
import subprocess
import sys
import urllib.parse
import urllib.request
from pathlib import Path

NODE = Path(os.environ["NODE_FOLDER"])
INDEX = "batch.kubernetes.io/job-completion-index"


def api(path, patch=None):
    request = urllib.request.Request(
        f"{os.environ['NODE_SERVER']}/api/v1/namespaces/load/{path}",
        data=patch and json.dumps(patch).encode(),
        method="PATCH" if patch else "GET",
        headers={"Authorization": "Bearer admin", "Content-Type": "application/merge-patch+json"},
    )
    trust = ssl.create_default_context(cafile=NODE / "certs/apiserver.crt")
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
    return json.load(urllib.request.build_opener(*handlers).open(request))


def report(pod, phase, state):
    container = {"name": "shard", "image": "", "imageID": "", "ready": False, "restartCount": 0}
    status = {"phase": phase, "containerStatuses": [{**container, "state": state}]}
    api(f"pods/{pod}/status", {"status": status})


def admit(selector):
    for pod in api(f"pods?labelSelector={urllib.parse.quote(selector)}")["items"]:
        if "containerStatuses" in pod["status"] or "deletionTimestamp" in pod["metadata"]:
            continue
        name, image = pod["metadata"]["name"], pod["spec"]["containers"][0]["image"]
        if image == "ackcheck":
            report(name, "Running", {"running": {}})
        else:
            report(name, "Pending", {"waiting": {"reason": "ErrImagePull", "message": image}})


def inside(pod, word):
    return f"{NODE / pod}{word}" if word.startswith("/") else word


def run(name):
    pod = api(f"pods/{name}")
    container = pod["spec"]["containers"][0]
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    for mount in container["volumeMounts"]:
        folder = Path(inside(name, mount["mountPath"]))
        folder.mkdir(parents=True)
        if secret := volumes[mount["name"]].get("secret"):
            for key, value in api(f"secrets/{secret['secretName']}")["data"].items():
                (folder / key).write_bytes(base64.b64decode(value))
    index = pod["metadata"]["annotations"][INDEX]
    env = {it["name"]: inside(name, it.get("value", index)) for it in container["env"]}
    command = [inside(name, word) for word in container["command"]]
    process = subprocess.Popen(command, executable=os.environ["NODE_PROGRAM"], env=env)
    (NODE / f"pid-{index}").write_text(str(process.pid))
    code = process.wait()
    ended = {"exitCode": 128 - code if code < 0 else code, "reason": "Error" if code else "Completed"}
    report(name, "Failed" if code else "Succeeded", {"terminated": ended})


words = [word for word in sys.argv[1:] if not word.startswith("-")]
if words[0] == "attach":
    run(words[1])
elif words[0] == "exec":
    os.execvp(words[2], [inside(words[1], word) for word in words[2:]])
else:
    if words[:2] == ["get", "pods"]:
        admit(next(it for it in sys.argv if it.startswith("--selector=")).split("=", 1)[1])
    os.execv(os.environ["NODE_KUBECTL"], ["kubectl", *sys.argv[1:]])
