"""Lists a namespace's ConfigMaps as an informer does, then prints their changes."""

import sys

from kubernetes import client, config, watch

namespace = sys.argv[1]
config.load_kube_config()
list_config_maps = client.CoreV1Api().list_namespaced_config_map

listed = list_config_maps(namespace, resource_version="0")
print("LISTED", len(listed.items), flush=True)

for event in watch.Watch().stream(list_config_maps, namespace, resource_version=listed.metadata.resource_version):
    print(event["type"], event["object"].metadata.name, flush=True)
