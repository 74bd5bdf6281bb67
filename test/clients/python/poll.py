"""Prints which user the apiserver takes it for, whenever that changes."""

import time

from kubernetes import client, config

config.load_kube_config()
api = client.AuthenticationV1Api()

last = None
while True:
    user = api.create_self_subject_review(client.V1SelfSubjectReview()).status.user_info.username
    if user != last:
        print(user, flush=True)
    last = user
    time.sleep(0.2)
