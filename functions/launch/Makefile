build-LaunchFunction:
	cp app.py "$(ARTIFACTS_DIR)/"
