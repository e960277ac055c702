build-PromoteFunction:
	cp app.py "$(ARTIFACTS_DIR)/"
