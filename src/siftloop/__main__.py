from siftloop.cli.main import main

raise SystemExit(main())
