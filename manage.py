#!/usr/bin/env python
from berth.cli import main

if __name__ == "__main__":
    main()
