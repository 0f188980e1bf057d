package blob

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"strings"
)

// S3Config says where a bucket is, and how to get in.
type S3Config struct {
	Bucket string
	// Prefix is empty, or ends with a slash.
	Prefix string
	Region string
	// Endpoint is nil for Amazon's own.
	Endpoint                           *url.URL
	AccessKey, SecretKey, SessionToken string
}

var (
	bucketPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]$`)
	prefixPattern = regexp.MustCompile(`^([\w-][\w.-]*/)*$`)
	regionPattern = regexp.MustCompile(`^[\w-]+$`)
)

// ParseS3 reads a URL such as s3://bucket/prefix?region=eu-west-1&endpoint=https://host. The credentials, and what the URL leaves out,
// come from AWS's usual variables and from nowhere else: no file is read, and no metadata service is asked.
// An error never quotes the URL, which may have been given with a secret in it.
func ParseS3(text string, getenv func(string) string) (S3Config, error) {
	address, err := url.Parse(text)
	if err != nil || address.Scheme != "s3" || address.Fragment != "" {
		return S3Config{}, errors.New("it must look like s3://bucket/prefix?region=eu-west-1&endpoint=https://host")
	}
	if address.User != nil {
		return S3Config{}, errors.New("it must hold no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	query, err := url.ParseQuery(address.RawQuery)
	for name, values := range query {
		if (name != "region" && name != "endpoint") || len(values) > 1 {
			err = errors.ErrUnsupported
		}
	}
	if err != nil {
		return S3Config{}, errors.New("its only parameters are region and endpoint, each at most once")
	}
	variable := func(name string) string { return strings.TrimSpace(getenv(name)) }
	config := S3Config{
		Bucket: address.Host, Prefix: strings.TrimPrefix(strings.Trim(address.Path, "/")+"/", "/"),
		Region:    cmp.Or(query.Get("region"), variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"), "us-east-1"),
		AccessKey: variable("AWS_ACCESS_KEY_ID"), SecretKey: variable("AWS_SECRET_ACCESS_KEY"), SessionToken: variable("AWS_SESSION_TOKEN"),
	}
	switch {
	case !bucketPattern.MatchString(config.Bucket):
		return S3Config{}, errors.New("a bucket's name must follow s3://; the store's host goes in ?endpoint=https://host")
	case !prefixPattern.MatchString(config.Prefix):
		return S3Config{}, errors.New("its prefix may have only letters, digits, dots, hyphens and underscores, between single slashes")
	case !regionPattern.MatchString(config.Region):
		return S3Config{}, errors.New("its region may have only letters, digits and hyphens")
	}
	if endpoint := cmp.Or(query.Get("endpoint"), variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL")); endpoint != "" {
		config.Endpoint, err = parseEndpoint(endpoint)
	}
	return config, err
}

func parseEndpoint(text string) (*url.URL, error) {
	endpoint, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil || (endpoint.Scheme != "http" && endpoint.Scheme != "https") || endpoint.Hostname() == "" ||
		endpoint.User != nil || endpoint.RawQuery != "" || endpoint.Fragment != "" {
		return nil, errors.New("its endpoint must look like https://host or http://host:port")
	}
	endpoint.Host = strings.ToLower(endpoint.Host)
	return endpoint, nil
}

// String returns a URL that is the same for any two spellings of a place. It holds no secret.
func (c S3Config) String() string {
	text := "s3://" + strings.TrimSuffix(c.Bucket+"/"+c.Prefix, "/")
	if c.Endpoint != nil {
		text += "?endpoint=" + c.Endpoint.String()
	}
	return text
}

// address returns the URL of a blob or, for "", of the bucket.
func (c S3Config) address(name string) url.URL {
	object := "/"
	if name != "" {
		object += c.Prefix + name
	}
	inPath := strings.TrimSuffix("/"+c.Bucket+object, "/")
	if c.Endpoint != nil {
		return url.URL{Scheme: c.Endpoint.Scheme, Host: c.Endpoint.Host, Path: c.Endpoint.Path + inPath}
	}
	host := "s3." + c.Region + ".amazonaws.com"
	if strings.Contains(c.Bucket, ".") { // Amazon's certificates do not cover such a name as a host.
		return url.URL{Scheme: "https", Host: host, Path: inPath}
	}
	return url.URL{Scheme: "https", Host: c.Bucket + "." + host, Path: object}
}
