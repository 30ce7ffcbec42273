layers: [{name: cloud, services: [{name: Default}]}]
