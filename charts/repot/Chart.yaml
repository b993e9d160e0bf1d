apiVersion: v2
name: repot
description: Upgrades Kubernetes clusters under live databases
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
