apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        pawl: sidecar
    spec:
      initContainers:
        - name: pawl
          image: pawl:dev
          # It starts before the operator and stops after it, so the operator can still give up its Lease.
          restartPolicy: Always
          args: [serve]
          # Flags are variables here, because a patch can add to those.
          env:
            - {name: PAWL_STATE_DIR, value: /var/lib/pawl}
            - {name: PAWL_WRITE_POD_KUBECONFIG, value: /var/lib/pawl/kubeconfig}
            - {name: PAWL_LISTEN, value: "127.0.0.1:6444"}
            - {name: PAWL_GRPC_LISTEN, value: ":6445"}
            - {name: PAWL_METRICS_LISTEN, value: ":6446"}
            - {name: PAWL_CACHE, value: none}
            - {name: PAWL_ONE_PROCESS, value: "true"}
            - {name: PAWL_LOG_FORMAT, value: json}
            - name: GOMEMLIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
          ports:
            - {name: pawl-grpc, containerPort: 6445}
            - {name: pawl-metrics, containerPort: 6446}
          # No readiness probe: it would take the operator's webhooks out of their Service.
          startupProbe:
            grpc: {port: 6445}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: pawl-metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 256Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: pawl-state, mountPath: /var/lib/pawl}
      containers:
        - name: pawl-client
          env:
            - {name: KUBECONFIG, value: /etc/pawl/kubeconfig}
          volumeMounts:
            # These files alone, which exist once the startup probe has passed.
            - {name: pawl-state, subPath: kubeconfig, mountPath: /etc/pawl/kubeconfig, readOnly: true}
            - {name: pawl-state, subPath: ca.crt, mountPath: /var/run/pawl/ca.crt, readOnly: true}
      volumes:
        - name: pawl-state
          emptyDir: {}
