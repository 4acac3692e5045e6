# A Pomelo node. Build it from the project's root: docker build -f deploy/Dockerfile .
FROM python:3.13-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends git openssh-client \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY pomelo /src/pomelo
# The extra brings Claude Code, at a version that Pomelo is tested with.
RUN pip install --no-cache-dir '/src[testing]'
COPY deploy/entrypoint.sh /usr/local/bin/entrypoint.sh

# Add here what your agents and checks need, such as a compiler.

RUN useradd --create-home --uid 10001 pomelo && install -d -o pomelo -m 700 /var/lib/pomelo
USER 10001
WORKDIR /home/pomelo
ENV POM_HOME=/home/pomelo/state POM_BIND=0.0.0.0 POM_API_PORT=7411 POM_FLOWER_PORT=5555
VOLUME /home/pomelo
EXPOSE 7411 5555

HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD python -c "import urllib.request as u; u.urlopen('http://127.0.0.1:$POM_API_PORT/healthz')"
ENTRYPOINT ["entrypoint.sh"]
CMD ["pom", "node"]
