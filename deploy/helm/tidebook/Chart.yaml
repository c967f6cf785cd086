apiVersion: v2
name: tidebook
description: A scale-to-zero autoscaler that explains its decisions and replays them exactly
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
