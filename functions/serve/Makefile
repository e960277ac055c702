build-ServeFunction:
	cp app.py "$(ARTIFACTS_DIR)/"
