"""Starts MiniStack, with what AWS does and it does not."""

import sys
from importlib import import_module

import emulator.buckets
import emulator.fargate
import emulator.functions
import emulator.stacks

for service in (emulator.buckets, emulator.fargate, emulator.functions, emulator.stacks):
    service.install()
sys.exit(import_module("ministack.app").main())
