# moorage apply cache -f examples/helm --set maxMemory=128mb
apiVersion: v2
name: cache
description: A Valkey cache whose password is generated once and then kept
version: 0.1.0
