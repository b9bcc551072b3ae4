apiVersion: v2
name: nacre
description: A Nacre gateway that runs each sandbox as two pods
type: application
version: 0.1.0
appVersion: 0.1.0
