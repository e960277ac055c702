build-CoreLayer:
	mkdir -p "$(ARTIFACTS_DIR)/python"
	tar -c --exclude=__pycache__ wakeline_core | tar -x -C "$(ARTIFACTS_DIR)/python"
