apiVersion: v2
name: ticketpod
description: Runs each ticket as a pod, and takes it to a reviewed pull request and a live preview
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
