// Lists a namespace's ConfigMaps as an informer does, then prints their changes.
import { CoreV1Api, KubeConfig, Watch } from '@kubernetes/client-node';

const namespace = process.argv[2];
const config = new KubeConfig();
config.loadFromDefault();

const list = await config.makeApiClient(CoreV1Api).listNamespacedConfigMap({ namespace, resourceVersion: '0' });
console.log('LISTED', list.items.length);

await new Watch(config).watch(
    `/api/v1/namespaces/${namespace}/configmaps`,
    { resourceVersion: list.metadata.resourceVersion },
    (type, object) => console.log(type, object.metadata?.name),
    (error) => console.log('ENDED', error),
);
