"""The operator of main.go, on the official Python client: two threads that list and watch, and one that reconciles."""

import argparse
import logging
import threading
import time

from kubernetes import client, config, watch

parser = argparse.ArgumentParser()
parser.add_argument("--namespace", required=True)
parser.add_argument("--source", required=True, help="the address to connect from")
parser.add_argument("--late", type=float, default=0, help="how many seconds late Databases are listed again")
args = parser.parse_args()
logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")

api = config.new_client_from_config()
api.rest_client.pool_manager.connection_pool_kw["source_address"] = (args.source, 0)
core, custom = client.CoreV1Api(api), client.CustomObjectsApi(api)
changed = threading.Event()


def api_is_back():
    try:
        return custom.get_namespaced_custom_object("example.com", "v1", args.namespace, "databases", "db")
    except Exception:
        return False


class Informer(threading.Thread):
    def __init__(self, late, list_objects, *where):
        super().__init__(daemon=True)
        self.late, self.list_objects, self.where = late, list_objects, where
        self.objects = None
        self.start()

    def run(self):
        while True:
            try:
                self.list_and_watch()
            except Exception as error:
                logging.info("watch ended: %s", error)
            time.sleep(1)
            # As in late.go, the back-off ends a fixed time after the API is back.
            while self.late and not api_is_back():
                time.sleep(1)
            time.sleep(self.late)

    def list_and_watch(self):
        listed = api.sanitize_for_serialization(self.list_objects(*self.where))
        self.objects = {item["metadata"]["name"]: item for item in listed["items"]}
        logging.info("Caches populated")  # The drill counts lists by client-go's words.
        changed.set()
        for event in watch.Watch().stream(self.list_objects, *self.where, resource_version=listed["metadata"]["resourceVersion"]):
            item, objects = event["raw_object"], dict(self.objects)
            objects[item["metadata"]["name"]] = item
            if event["type"] == "DELETED":
                del objects[item["metadata"]["name"]]
            self.objects = objects
            changed.set()


def reconcile(database, volumes):
    replicas = database["spec"]["replicas"]
    wanted = {f"volume-{i}" for i in range(replicas)}
    for name in volumes.keys() - wanted:
        if "deletionTimestamp" not in volumes[name]["metadata"]:
            core.delete_namespaced_persistent_volume_claim(name, args.namespace)
    for name in wanted - volumes.keys():
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        core.create_namespaced_persistent_volume_claim(args.namespace, {"metadata": {"name": name}, "spec": spec})
    custom.patch_namespaced_custom_object("example.com", "v1", args.namespace, "pools", "db", {"spec": {"replicas": replicas}})


databases = Informer(args.late, custom.list_namespaced_custom_object, "example.com", "v1", args.namespace, "databases")
claims = Informer(0, core.list_namespaced_persistent_volume_claim, args.namespace)
while changed.wait():
    changed.clear()
    if databases.objects and claims.objects is not None:
        try:
            reconcile(databases.objects["db"], claims.objects)
        except Exception as error:
            logging.info("reconcile failed: %s", error)
            time.sleep(1)
            changed.set()
