"""HTTP/1.1 connections: accepting them, reading messages from them, and keeping those to pods."""
