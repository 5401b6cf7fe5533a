# The default workflow. QA writes a test plan, dev implements, a reviewer and QA check the change, and a person merges.
#
#   kubectl create secret generic gitea --from-literal=token=…
#   kubectl create secret generic anthropic --from-literal=apiKey=…
apiVersion: ticketpod.dev/v1alpha1
kind: Project
metadata:
  name: shop
spec:
  repositories:
    - url: https://git.example.com/acme/shop
  codeHost: {type: gitea, secretRef: {name: gitea}}
  agents:
    default: {cli: claude, secretRef: {name: anthropic}}
  setup: npm ci
  preview: {command: npm start, port: 3000}
---
apiVersion: ticketpod.dev/v1alpha1
kind: Ticket
metadata:
  name: dark-mode
spec:
  project: shop
  title: Add a dark mode
  # Review must give evidence for each item under this heading.
  description: |
    The shop is too bright at night.

    ## Acceptance criteria
    - A switch turns the page dark.
    - The choice survives a reload.
