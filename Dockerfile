# Sayso's server and worker, for the project that is mounted or copied at /project. See docs/deployment.md.
# This image is not built in CI.
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md requirements.txt ./
COPY src src
RUN python -m venv /opt/sayso \
    && /opt/sayso/bin/pip install --no-cache-dir --constraint requirements.txt ".[server,postgres,mcp,a2a]"

FROM python:3.11-slim
RUN useradd --create-home --uid 1000 sayso && install --directory --owner sayso /project /home/sayso/.local /home/sayso/.local/state
COPY --from=build /opt/sayso /opt/sayso
ENV PATH=/opt/sayso/bin:$PATH PYTHONUNBUFFERED=1
USER sayso
WORKDIR /project
EXPOSE 8080
ENTRYPOINT ["sayso"]
CMD ["serve", "--host", "0.0.0.0"]
