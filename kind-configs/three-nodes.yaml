# A control plane that runs no job, and a worker in each of two racks, as on the embedded provider.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  apiServerAddress: 127.0.0.1
nodes:
  - role: control-plane
    image: kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
  - role: worker
    image: kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
    labels:
      cloud.provider.com/region: europe
      cloud.provider.com/zone: europe-1
      cloud.provider.com/rack: rack-1
  - role: worker
    image: kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
    labels:
      cloud.provider.com/region: europe
      cloud.provider.com/zone: europe-1
      cloud.provider.com/rack: rack-2
