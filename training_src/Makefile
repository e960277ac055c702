# The launcher never imports this layer; it packs it into the source bundle.
build-TrainingSourceLayer:
	mkdir -p "$(ARTIFACTS_DIR)/python"
	tar -c --exclude=__pycache__ train.py requirements.txt wakeline | tar -x -C "$(ARTIFACTS_DIR)/python"
