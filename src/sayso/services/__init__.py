"""What a principal may see and do. The command line, API, UI, gateway and A2A endpoint all call these."""
