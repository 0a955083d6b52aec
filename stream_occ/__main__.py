from stream_occ.cli import main

raise SystemExit(main())
