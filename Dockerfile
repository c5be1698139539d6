ARG NODE_VERSION=22

# The full image has the compiler that the native addons need where no prebuilt download can be had.
FROM node:${NODE_VERSION}-bookworm AS build
WORKDIR /src
COPY . .
RUN node scripts/set-up.js && node scripts/image-files.js /out

FROM node:${NODE_VERSION}-bookworm-slim
COPY --from=build /out /opt/weir
RUN install -d -o node -g node /var/lib/weir
ENV PATH=/opt/weir/bin:$PATH WEIR_DATA_DIR=/var/lib/weir
# By number, which is how Kubernetes can tell that it is not root.
USER 1000:1000
VOLUME /var/lib/weir
EXPOSE 9090 9092 9095 9096
HEALTHCHECK --interval=5s --start-period=30s \
  CMD ["node", "-e", "const ask = (scheme) => require(scheme).get(scheme + '://127.0.0.1:9090/readyz', { rejectUnauthorized: false }, (r) => process.exit(r.statusCode === 200 ? 0 : 1)); ask('http').on('error', () => ask('https').on('error', () => process.exit(1)))"]
ENTRYPOINT ["weir"]
CMD ["serve"]
