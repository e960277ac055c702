# An image on which a job installs nothing, for NetworkIsolation or PackageIndex=none. The code still comes with each
# run, so build it again only when requirements.txt changes. `wakeline submit --dry-run` shows the BASE for a region.
ARG BASE
FROM ${BASE}
COPY requirements.txt /tmp/requirements.txt
RUN python -m pip install --no-cache-dir --requirement /tmp/requirements.txt 'ray[rllib]==2.61.0'
