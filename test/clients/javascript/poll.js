// Prints which user the apiserver takes it for, whenever that changes.
import { setTimeout } from 'node:timers/promises';
import { AuthenticationV1Api, KubeConfig } from '@kubernetes/client-node';

const config = new KubeConfig();
config.loadFromDefault();
const api = config.makeApiClient(AuthenticationV1Api);

for (let last; ; await setTimeout(200)) {
    const user = (await api.createSelfSubjectReview({ body: {} })).status.userInfo.username;
    if (user !== last) {
        console.log(user);
    }
    last = user;
}
